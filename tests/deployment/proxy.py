"""An HTTP CONNECT proxy to ports on loopback. It prints its own port, then each tunnel."""

import asyncio
import base64
import re
from contextlib import closing, suppress


async def copy(reader, writer):
    with closing(writer), suppress(OSError):
        while chunk := await reader.read(1 << 16):
            writer.write(chunk)
            await writer.drain()


async def tunnel(reader, writer):
    with closing(writer), suppress(OSError, asyncio.IncompleteReadError):
        head = (await reader.readuntil(b"\r\n\r\n")).decode()
        port = re.match(r"CONNECT 127\.0\.0\.1:(\d+) ", head)[1]
        user = base64.b64decode(re.search(r"(?i)proxy-authorization: basic (\S+)", head)[1])
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", int(port))
        print(f"CONNECT 127.0.0.1:{port} as {user.decode()}", flush=True)
        writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))


async def main():
    server = await asyncio.start_server(tunnel, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
