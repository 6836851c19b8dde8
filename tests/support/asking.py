"""Puts requests to a model from a plain test function."""

import asyncio

from evoharness.core.registry import model_class
from evoharness.core.requests import Ask
from evoharness.core.settings import ModelSpec

HELLO = Ask.of("Hello.")


def with_model(work, **settings):
    """Run `await work(model)` on a fresh model, and close it."""

    async def main():
        spec = ModelSpec(**settings)
        model = model_class(spec.model)(spec)
        try:
            return await work(model)
        finally:
            await model.close()

    return asyncio.run(main())


def ask_all(asks, **settings):
    """Ask all at once. A call that fails gives its exception."""
    return with_model(
        lambda model: asyncio.gather(*map(model.reply, asks), return_exceptions=True), **settings
    )


def ask_one(ask=HELLO, **settings):
    return with_model(lambda model: model.reply(ask), **settings)


def check(**settings):
    spec = ModelSpec(**settings)
    return model_class(spec.model).check(spec)
