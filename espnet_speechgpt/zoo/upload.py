"""Publishing a model folder on the Hub, as an unzipped pack."""

from pathlib import Path

from espnet_speechgpt.artefacts.fingerprint import file_fingerprint
from espnet_speechgpt.artefacts.hub import Tag, hub_errors
from espnet_speechgpt.zoo.archive import META, MODEL, meta_text, packed_files
from espnet_speechgpt.zoo.contents import check_contents
from espnet_speechgpt.zoo.fetching import CHECKSUMS, forget
from espnet_speechgpt.zoo.manifest import FILE

CARD = "README.md"


def upload(model: Path, card: str, repo: str, private: bool) -> str:
    """Upload in one commit, so that nobody downloads half a model. Returns the repository's URL.

    `private` is for a new repository: one that exists stays as it is.
    """
    import huggingface_hub as hub

    check_contents(model, model)
    if not hub.get_token():
        raise ValueError("an upload needs a token that may write: `hf auth login`, or HF_TOKEN")
    files: dict[str, Path | bytes] = dict(packed_files(model))
    weights = {n: file_fingerprint(p) for n, p in packed_files(model) if p.suffix == ".safetensors"}
    files |= {META: meta_text(**{CHECKSUMS: weights}).encode(), CARD: card.encode()}
    api = hub.HfApi()
    with hub_errors(f"can't upload to {repo}"):
        try:  # the commit would check it too, when the repository is already there
            hub.ModelCard(card).validate()
        except ValueError as error:
            raise ValueError(f"the Hub refuses the model card: {error}") from None
        address = api.create_repo(repo, private=private, exist_ok=True)
        there = set(api.list_repo_files(repo))
        if there - {".gitattributes", CARD} and f"{MODEL}/{FILE}" not in there:
            raise ValueError(f"{repo} holds something other than a SpeechGPT model: choose another")
        stale = sorted(name for name in there - set(files) if name.startswith(f"{MODEL}/"))
        api.create_commit(
            repo,
            [
                *(hub.CommitOperationAdd(name, content) for name, content in files.items()),
                *map(hub.CommitOperationDelete, stale),
            ],
            commit_message="Upload the model",
        )
    forget(Tag(repo))
    return str(address)
