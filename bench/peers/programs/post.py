"""A bare aiohttp loop: posts each body in a file with its headers, and prints the seconds taken."""

import asyncio
import json
import sys
import time
from pathlib import Path

import aiohttp
import uvloop

CONCURRENCY = 32  # as one of Lapse's workers has


async def main(url: str, recorded: list[tuple[str, dict[str, str]]]) -> None:
    requests = iter([(body.encode(), headers) for body, headers in recorded])

    async def post() -> None:
        for body, headers in requests:
            async with session.post(url, data=body, headers=headers) as reply:
                await reply.read()

    async with aiohttp.ClientSession(raise_for_status=True) as session:
        began = time.perf_counter()
        await asyncio.gather(*(post() for _ in range(CONCURRENCY)))
        print(time.perf_counter() - began)


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1], json.loads(Path(sys.argv[2]).read_text())))
