"""Run this in a debugger, with a breakpoint on each line marked "stop", here and in agent.py."""

import argparse

from agent import agent

from handspan import Middleware


class Watch(Middleware):
    """Changes nothing. It gives a breakpoint somewhere to stand, between the loop and the model."""

    async def model(self, ctx, request, proceed):
        reply = await proceed(request)
        return reply  # stop: a model turn  # noqa: RET504

    async def tool(self, ctx, call, proceed):
        done = await proceed(call)
        return done  # stop: a finished call  # noqa: RET504


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-m", "--model", default=agent.model, help="provider:name")
    watched = agent.replace(model=parser.parse_args().model, middleware=[Watch()])
    print(watched.run_sync("What is the length of the word dog?").output)
