"""Does what Docker does for `ports`. Usage: publish_ports.py HOSTS_FILE IP:PORT:PORT:SERVICE ..."""

import asyncio
import sys
from contextlib import closing, suppress
from functools import partial
from pathlib import Path


async def pour(reader, writer):
    with closing(writer), suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()


async def forward(service, port, reader, writer):
    lines = map(str.split, Path(sys.argv[1]).read_text().splitlines())
    with closing(writer), suppress(OSError, IndexError):
        address = [words[0] for words in lines if service in words][-1]
        back, onward = await asyncio.open_connection(address, port)
        await asyncio.gather(pour(reader, onward), pour(back, writer))


async def main():
    for address, outer, inner, service in (word.split(":") for word in sys.argv[2:]):
        await asyncio.start_server(partial(forward, service, inner), address, outer)
    await asyncio.Event().wait()


asyncio.run(main())
