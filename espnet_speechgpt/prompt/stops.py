"""Ending a reply's text by its letters, for a template whose closing tokens vary.

Any stop ends any text, as such a model is not told which kind of reply is wanted.
"""

import re

from espnet_speechgpt.prompt.conversation import SPEECH, Span
from espnet_speechgpt.prompt.template import Slot, Template


class Stops:
    def __init__(self, template: Template) -> None:
        self._vocabulary, stops = template.vocabulary, template.text.stops
        single = self._vocabulary.special_ids | self._vocabulary.marker_ids
        self.tokens = [single[stop] for stop in stops if stop in single]
        self._texts = [stop for stop in stops if stop not in single]
        self._pattern = re.compile("|".join(map(re.escape, self._texts)) or "(?!)")
        self._longest = max(map(len, self._texts), default=0)

    def apply_to(self, slot: Slot) -> bool:
        """Whether stop strings end this slot: not where a marker follows, a surer sign."""
        markers = self._vocabulary.marker_ids.values()
        return bool(self._texts) and slot.name != SPEECH and slot.after[0] not in markers

    def rest_after(self, slot: Slot, content: list[int]) -> list[int] | None:
        """If `content` has just reached a stop, the slot's fixed tokens that are still to come."""
        if not self.apply_to(slot):
            return None
        if not (match := self._pattern.search(self._vocabulary.decode(content[-self._longest :]))):
            return None
        for count in range(1, len(slot.after) + 1):
            if self._vocabulary.decode(slot.after[:count]).startswith(match[0]):
                return slot.after[count:]
        return slot.after  # it was another slot's stop

    def before(self, span: Span) -> Span:
        if not isinstance(span.content, str):
            return span
        return Span(span.name, self._pattern.split(span.content)[0].strip())

    def without_partial_stop(self, text: str) -> str:
        """`text`, less an end that may yet turn out to be a stop."""
        starts = (stop[:length] for stop in self._texts for length in range(len(stop)))
        unsure = max(len(start) for start in starts if text.endswith(start))
        return text[: len(text) - unsure].strip()
