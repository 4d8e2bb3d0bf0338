"""The bodies that clients send: text-embeddings-inference's, the Hugging Face pipelines' and OpenAI's."""

import json
import re
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError

from ..errors import InputError, first_few

Texts = Annotated[str | Annotated[list[str], Field(min_length=1)], Field(description="a text, or a list of texts")]
TextList = Annotated[list[str], Field(min_length=1, description="a list of one or more texts")]
_ESCAPED_HALF = re.compile(rb"\\u[dD][89a-fA-F]")


class RequestError(InputError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def read_json(body: bytes) -> Any:
    """Read a body. Half of an emoji, which JavaScript leaves when it cuts a text, becomes the replacement character."""
    try:
        value = json.loads(body.decode("utf-8-sig"))
        if _ESCAPED_HALF.search(body):
            written = json.dumps(value, ensure_ascii=False).encode("utf-16", "surrogatepass")
            value = json.loads(written.decode("utf-16", "replace"))
    except UnicodeDecodeError as error:
        raise RequestError(400, f"The body is not UTF-8, at byte {error.start:,}. Send it in UTF-8.") from None
    except (ValueError, RecursionError) as error:
        place = error.pos if isinstance(error, json.JSONDecodeError) else 0
        rest = body.decode("utf-8-sig")[place : place + 40]
        fault = "is empty" if not body else f"is not JSON, from {rest!r} on" if rest else "ends before its JSON does"
        cure = 'Send one object, such as {"inputs": "a text"}, with double quotes that the shell does not remove.'
        raise RequestError(400, f"The body {fault}. {cure}") from None
    return value


class Strict(BaseModel):
    model_config = ConfigDict(strict=True)
    example: ClassVar[str] = '{"inputs": "a text"}'

    @classmethod
    def of(cls, given: Any) -> Self:
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise InputError(f"{cls._fault(given, error)} A request looks like {cls.example}.") from None

    @classmethod
    def _fault(cls, given: Any, error: ValidationError) -> str:
        first = error.errors()[0]
        if not first["loc"]:
            return "The body is not a JSON object."
        name, place = str(first["loc"][0]), ".".join(map(str, first["loc"]))
        if first["type"] == "missing":
            return f"The body has no `{place}`, only {first_few([*first['input']]) or 'an empty object'}."
        if first["type"] == "extra_forbidden":
            return f"This server does not apply `{place}`. Leave it out."
        if not (wanted := cls.model_fields[name].description):
            return f"`{place}` {first['msg'].removeprefix('Input ')}, and is {first_few([first['input']])}."
        leading = given[name]
        while isinstance(leading, list) and leading:
            leading = leading[0]
        if type(leading) is int and isinstance(given[name], list):
            return (
                f"`{name}` holds token numbers, which belong to another model's vocabulary, so send the text. "
                "In LangChain, give OpenAIEmbeddings check_embedding_ctx_length=False."
            )
        return f"`{name}` should be {wanted}, and is {first_few([given[name]])}."


class Body(Strict):
    """Long text is cut unless `truncate` is false."""

    truncate: bool | None = None
    truncation_direction: Literal["left", "right", "Left", "Right"] | None = None


class Parameters(BaseModel):
    """A pipeline's other parameters would change the answer, so they are refused and not passed over."""

    model_config = ConfigDict(strict=True, extra="forbid")

    top_k: PositiveInt | None = None
    aggregation_strategy: Literal["first", "simple"] | None = None
    truncation: Literal[True] | None = None


class Predict(Body):
    inputs: Any
    raw_scores: bool = False
    parameters: Parameters | None = None


class Rerank(Body):
    example: ClassVar[str] = '{"query": "a question", "texts": ["a passage", "another"]}'

    query: str
    texts: TextList
    raw_scores: bool = False
    return_text: bool = False
    top_n: PositiveInt | None = None


class Vectors(Body):
    dimensions: PositiveInt | None = None
    normalize: bool = True
    prompt_name: str | None = None


class Embed(Vectors):
    inputs: Texts


class OpenAIEmbed(Vectors):
    example: ClassVar[str] = '{"input": ["a text", "another"]}'

    input: Texts
    encoding_format: Literal["float", "base64"] = "float"


class Sentences(Strict):
    source_sentence: str
    sentences: TextList


class Similarity(Strict):
    example: ClassVar[str] = '{"inputs": {"source_sentence": "a text", "sentences": ["another"]}}'

    inputs: Sentences
    parameters: Vectors | None = None


class Tokenize(Strict):
    inputs: Texts
    add_special_tokens: bool = True
    prompt_name: str | None = None
