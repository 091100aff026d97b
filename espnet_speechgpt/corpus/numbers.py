"""Numbers, times and prices in words, for a model that has only ever read words aloud.

The words are the Unicode CLDR's, through unicode-rbnf and Babel. The tables here add what it lacks.
"""

import re
from decimal import Decimal
from functools import cache

import babel
from babel.numbers import get_currency_name, get_decimal_symbol, get_group_symbol
from babel.units import format_unit
from unicode_rbnf import FormatPurpose, RbnfEngine
from unicode_rbnf.engine import RbnfError

from espnet_speechgpt.corpus.words import UNSPACED

MAX_DIGITS = 15  # a longer number is a code, and is read digit by digit
SIGN = r"(?<![\w)%°-])[-−](?=[$€£¥₹]?\.?\d)"  # and not a hyphen, as in "B-52" or "10-15"
_CURRENCIES = {"$": "USD", "€": "EUR", "£": "GBP", "¥": "JPY", "₹": "INR", "₽": "RUB", "₩": "KRW"}
_UNITS = {"%": "concentr-percent", "°": "angle-degree"}
_UNITS |= {"°C": "temperature-celsius", "°F": "temperature-fahrenheit"}
# The word after the hour, and the one after the minutes.
_CLOCK = {"de": ("Uhr", ""), "fr": ("heures", ""), "nl": ("uur", "")}
_CLOCK |= {"zh": ("点", "分"), "ja": ("時", "分"), "ko": ("시", "분")}
_HALF_OF_DAY = re.compile(r" ?[ap]\.?m\b", re.IGNORECASE)
_ENGLISH_MONEY = {  # the singular and plural of the unit, then of its hundredth
    "$": ("dollar", "dollars", "cent", "cents"),
    "€": ("euro", "euros", "cent", "cents"),
    "£": ("pound", "pounds", "penny", "pence"),
    "¥": ("yen", "yen", "sen", "sen"),
}
_ENGLISH_SYMBOLS = {
    r"&": "and",
    r"@": "at",
    r"\+": "plus",
    r"=": "equals",
    r"#(?=\d)": "number",
    r"(?<=\d) ?[×*] ?(?=\d)": "times",
    r"(?<=\d) ?÷ ?(?=\d)": "divided by",
    r"(?<=\d)\^(?=[-−]?\d)": "to the power of",
    r"(?<=\d) (?=\d⁄)": "and",
    r"(?<=\d)–(?=\d)": "to",
    r"(?<=\d)(?:−| − )(?=\d)": "minus",
}


@cache
def base_language(code: str | None) -> str | None:
    """The two-letter code: `en` for `en`, `en-GB` or `English`."""
    name = re.split("[-_]", code or "")[0].lower()
    if len(name) <= 3:
        return name or None
    return next((c for c, n in babel.Locale("en").languages.items() if n.lower() == name), name)


def spell_numbers(text: str, language: str | None) -> str:
    """The text as it is read aloud. In a language that has no rules, it stays as it is."""
    verbalize = _verbalizer(base_language(language))
    return verbalize(text) if verbalize else text


@cache
def _verbalizer(language: str | None) -> "_Verbalizer | None":
    known = language in RbnfEngine.get_supported_languages() and babel.localedata.exists(language)
    return _Verbalizer(language) if language and known else None


class _Verbalizer:
    def __init__(self, language: str) -> None:
        self._language, self._engine = language, RbnfEngine.for_language(language)
        self._english = language == "en"
        group = re.escape(get_group_symbol(language).strip() or " ")
        point = "[.,]" if get_decimal_symbol(language) == "," else r"\."
        money = f"[{''.join(_CURRENCIES)}]"
        hour_word = _CLOCK.get(language, ("", ""))[0] or "o'clock"
        self._pattern = re.compile(
            rf"(?<![\d:])(?P<hour>[01]?\d|2[0-4]):(?P<minute>[0-5]\d)(?!:?\d)(?: ?{hour_word})?"
            + (r"|(?P<rank>\d{1,9})(?i:st|nd|rd|th)\b" if self._english else "")
            + (r"|(?<![\d/])(?P<above>\d)[/⁄](?P<below>\d|10)(?![\d/])" if self._english else "")
            + rf"|(?P<sign>{SIGN})?(?:(?P<before>{money}|(?<!\w)%(?=\d)) ?)?"
            rf"(?P<integer>[1-9]\d{{0,2}}(?:[{group}\xa0\u202f]\d{{2,3}}){{0,4}}"
            rf"[{group}\xa0\u202f]\d{{3}}(?!\d)|\d+|(?<![\w.])(?=\.\d))"
            rf"(?:{point}(?P<fraction>\d+)(?!\d|{point}\d)|(?P<parts>(?:\.\d+){{2,}}))?"
            + (r"(?P<decade>(?<=0)['’]?s\b)?" if self._english else "")
            + (r"(?P<scale> (?:thousand|[mb]illion|trillion)\b)?" if self._english else "")
            + rf"(?:\s?(?P<after>{money}(?!\d)|°[CF]\b|[%°]))?"
        )

    def __call__(self, text: str) -> str:
        for symbol, words in _ENGLISH_SYMBOLS.items() if self._english else ():
            text = re.sub(f" ?(?:{symbol}) ?", f" {words} ", text)
        return self._pattern.sub(self._replace, text)

    def _replace(self, match: re.Match[str]) -> str:
        """The words for one match, set apart from any letters that it touches."""
        parts = match.groupdict("")
        if parts["hour"]:
            words = self._time(int(parts["hour"]), int(parts["minute"]), match)
        elif parts.get("rank"):
            words = self._words(int(parts["rank"]), FormatPurpose.ORDINAL)
        elif parts.get("above"):
            words = self._fraction(int(parts["above"]), int(parts["below"]))
        else:
            words = self._amount(parts)
        if UNSPACED.search(words):
            return "".join(words.split())
        text, (start, end) = match.string, match.span()
        before, after = text[max(0, start - 1) : start], text[end : end + 1]
        return " " * before.isalnum() + words + " " * after.isalnum()

    def _amount(self, parts: dict[str, str]) -> str:
        integer, fraction = re.sub(r"\D", "", parts["integer"]) or "0", parts["fraction"]
        symbol, scale = parts["before"] or parts["after"], parts.get("scale", "")
        if parts["parts"]:  # a date, a version or an address
            return " ".join(map(self._digits, [integer, *parts["parts"].split(".")[1:]]))
        cents = 0
        if symbol in _CURRENCIES and len(fraction) == 2 and not scale:
            cents, fraction = int(fraction), ""
        value = Decimal(f"{integer}.{fraction}")
        is_bare = integer == parts["integer"] and not (fraction or symbol or scale or parts["sign"])
        if self._english and is_bare and len(integer) == 4 and 1100 <= value < 2100:
            words = self._words(int(value), FormatPurpose.YEAR)
        elif fraction:
            words = self._decimal(integer, fraction)
        else:
            words = self._digits(integer)
        if parts.get("decade"):
            words = re.sub("y$", "ie", words) + "s"
        if parts["sign"]:
            minus_five, five = self._words(-5), self._words(5)
            words = minus_five.replace(five, words) if five in minus_five else f"-{words}"
        count = min(value * 1000 if scale else value, Decimal(10**MAX_DIGITS))  # for the plural
        return self._with_unit(words + scale, count, symbol, cents) if symbol else words + scale

    def _decimal(self, integer: str, fraction: str) -> str:
        """A decimal in words. That for the point is taken from "three point five"."""
        example, (three, five) = self._words(Decimal("3.5")), map(self._words, (3, 5))
        point = example.removeprefix(three).removesuffix(five).strip().replace("・", "点")
        if not (example.startswith(three) and example.endswith(five)):  # it says "five tenths"
            return self._words(Decimal(f"{integer[:MAX_DIGITS]}.{fraction[:MAX_DIGITS]}"))
        return " ".join([self._digits(integer), point, *(self._words(int(d)) for d in fraction)])

    def _with_unit(self, words: str, count: Decimal, symbol: str, cents: int) -> str:
        if symbol in _UNITS:
            form = format_unit(count, _UNITS[symbol], "long", "0", self._language)
            form = "百分之0" if (self._language, symbol) == ("zh", "%") else form
            return re.sub(r"\d+", words, form)
        if self._english and (names := _ENGLISH_MONEY.get(symbol)):
            large = f"{words} {names[count != 1]}"
            small = f"{self._words(cents)} {names[2 + (cents != 1)]}"
            return large if not cents else f"{large} and {small}" if count else small
        name = get_currency_name(_CURRENCIES[symbol], count, self._language)
        return f"{words} {name} {self._words(cents) if cents else ''}".strip()

    def _time(self, hour: int, minute: int, match: re.Match[str]) -> str:
        after_hour, after_minute = _CLOCK.get(self._language, ("", ""))
        if self._english and not minute:
            has_half = _HALF_OF_DAY.match(match.string, match.end())
            after_hour = "" if has_half else "o'clock"
        elif self._english and minute < 10:
            after_hour = "oh"
        minutes = [self._words(minute), after_minute] if minute else []
        return " ".join(filter(None, [self._words(hour), after_hour, *minutes]))

    def _fraction(self, above: int, below: int) -> str:
        if not 0 < above < below:
            return f"{self._words(above)} over {self._words(below)}"
        part = {2: "half", 4: "quarter"}.get(below) or self._words(below, FormatPurpose.ORDINAL)
        return f"{self._words(above)} {part}{'s' * (above > 1)}"

    def _digits(self, digits: str) -> str:
        if len(digits) > MAX_DIGITS or (len(digits) > 1 and int(digits[0]) == 0):
            return " ".join(self._words(int(digit)) for digit in digits)
        return self._words(int(digits))

    def _words(self, number: int | Decimal, purpose: FormatPurpose = FormatPurpose.CARDINAL) -> str:
        try:
            result = self._engine.format_number(number, purpose)
        except RbnfError:
            return str(number)
        return result.text_by_ruleset.get("spellout-cardinal", result.text).replace("\u200b", "")
