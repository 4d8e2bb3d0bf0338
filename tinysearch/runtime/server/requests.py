"""The bodies that clients send: text-embeddings-inference's, the Hugging Face pipelines' and OpenAI's."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt

Texts = str | Annotated[list[str], Field(min_length=1)]


class Body(BaseModel):
    """Long text is cut unless `truncate` is false."""

    model_config = ConfigDict(strict=True)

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


class Query(BaseModel):
    query: Any = None


class Rerank(Body):
    query: str
    texts: Annotated[list[str], Field(min_length=1)]
    raw_scores: bool = False
    return_text: bool = False


class Vectors(Body):
    dimensions: PositiveInt | None = None
    normalize: bool = True
    prompt_name: str | None = None


class Embed(Vectors):
    inputs: Texts


class OpenAIEmbed(Vectors):
    input: Texts
    encoding_format: Literal["float", "base64"] = "float"
