"""Between text and tokens."""

from collections.abc import Mapping, Sequence
from typing import Any

from quadrel._errors import InputError


def encode(tokenizer: Any, prompt: str | Sequence[Mapping[str, Any]]) -> list[int]:
    """A text as it is, or the messages of a chat through the model's template."""
    if isinstance(prompt, str):
        tokens = tokenizer.encode(prompt)
        # The first token of a text from nothing needs something to follow.
        start = [] if tokenizer.bos_token_id is None else [tokenizer.bos_token_id]
        return list(tokens) or start
    if not getattr(tokenizer, "chat_template", None):
        raise InputError("the model has no chat template, so give its prompt as plain text")
    try:
        text = tokenizer.apply_chat_template(prompt, add_generation_prompt=True, tokenize=False)
    except Exception as error:
        raise InputError(f"the model's chat template refuses these messages: {error}") from error
    return list(tokenizer.encode(text, add_special_tokens=False))


class TextStream:
    """Gives the text of tokens as they come.

    A token's text depends on those before it, as with a leading space, and a character may take
    several tokens. So each piece is the difference between two decodings of the last few.
    """

    def __init__(self, tokenizer: Any, before: Sequence[int]) -> None:
        self._tokenizer = tokenizer
        self._given, self._held = list(before[-4:]), list[int]()

    def _decode(self, tokens: list[int]) -> str:
        return self._tokenizer.decode(
            tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )

    def add(self, token: int | None) -> str:
        """None ends the text, and gives whatever was held back."""
        self._held += [] if token is None else [token]
        piece = self._decode(self._given + self._held)[len(self._decode(self._given)) :]
        if token is not None and (not piece or piece.endswith("\N{REPLACEMENT CHARACTER}")):
            return ""
        self._given, self._held = self._held, []
        return piece
