"""A teacher's own tokens, from Hugging Face's tokenizers library."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from amxsmall.errors import ModelError, import_extra
from amxsmall.teacher.hub.repository import Repository


class Pieces(NamedTuple):
    """The tokens of one text, without markers."""

    ids: np.ndarray
    starts: np.ndarray
    ends: np.ndarray


class HubTokenizer:
    def __init__(self, repository: Repository) -> None:
        self._library = _load(repository)
        self._library.no_padding()
        self._library.no_truncation()
        self._library.encode_special_tokens = True  # "[SEP]" in a user's text is text.
        # Each family has markers of its own, and the surest way to learn them is to see them added.
        marked = self._library.encode("a")
        plain = np.flatnonzero(np.equal(marked.special_tokens_mask, 0))
        self.opening, self.closing = marked.ids[: plain[0]], marked.ids[plain[-1] + 1 :]

    def split(self, texts: Sequence[str]) -> list[Pieces]:
        found = []
        for text in texts:
            encoding = self._library.encode(text, add_special_tokens=False)
            starts, ends = np.array(encoding.offsets, np.int64).reshape(-1, 2).T
            found.append(Pieces(np.array(encoding.ids, np.int64), starts, ends))
        return found

    def marked(self, ids: Sequence[int] | np.ndarray) -> np.ndarray:
        return np.concatenate([self.opening, ids, self.closing]).astype(np.int64)

    @property
    def markers(self) -> int:
        return len(self.opening) + len(self.closing)

    @property
    def vocabulary_size(self) -> int:
        return self._library.get_vocab_size()

    def ids(self) -> dict[str, int]:
        return self._library.get_vocab()

    def to_json(self) -> str:
        """In today's form, which older files such as bert-base's are not."""
        return self._library.to_str()


def _load(repository: Repository) -> Any:
    library = import_extra("tokenizers", "teacher")
    if path := repository.find("tokenizer.json"):
        try:
            return library.Tokenizer.from_file(str(path))
        except Exception as error:  # The library raises nothing narrower.
            raise ModelError(f"{repository.name}: tokenizer.json is damaged ({error}).") from error
    options = repository.settings("tokenizer_config.json")
    if vocabulary := repository.find("vocab.txt"):
        built = library.BertWordPieceTokenizer(
            str(vocabulary),
            lowercase=options.get("do_lower_case", True),
            strip_accents=options.get("strip_accents"),
            handle_chinese_chars=options.get("tokenize_chinese_chars", True),
        )
    elif (vocabulary := repository.find("vocab.json")) and (merges := repository.find("merges.txt")):
        built = library.ByteLevelBPETokenizer(
            str(vocabulary), str(merges), options.get("add_prefix_space", False)
        )
        markers = ((name, built.token_to_id(name)) for name in ("</s>", "<s>"))
        built.post_processor = library.processors.RobertaProcessing(*markers)
    else:
        raise ModelError(
            f"{repository.name}: the teacher has no tokenizer.json or vocab.txt. "
            "Save its tokenizer with transformers, which writes a tokenizer.json."
        )
    return library.Tokenizer.from_str(built.to_str())
