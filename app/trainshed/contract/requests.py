"""The options of the commands that use a trained run."""

from trainshed.contract.options import Declared, Role, option


class SampleOptions(Declared):
    prompt: str = option("", "Text to continue.")
    length: int = option(300, "Tokens to generate.", ge=1)
    temperature: float = option(0.8, "Divides the logits; 0 takes the likeliest token.", ge=0)
    top_k: int = option(0, "Choose among this many likeliest tokens; 0 is all.", ge=0)
    seed: int = option(0, "Seeds the choices.", ge=0)


class PredictOptions(Declared):
    """A job with more to ask subclasses this, and names the subclass in its `JobSpec`."""

    data: str = option(..., "The file to predict for.", Role.INPUT)
