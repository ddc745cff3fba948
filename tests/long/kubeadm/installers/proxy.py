# proxy.py ADDRESS: passes connections to 127.0.0.1:6443 on to that address, in nginx's place.
import asyncio
import sys


async def copy(reader, writer):
    try:
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
    finally:
        writer.close()


async def relay(client_reader, client_writer):
    reader, writer = await asyncio.open_connection(sys.argv[1], 6443)
    await asyncio.gather(copy(client_reader, writer), copy(reader, client_writer), return_exceptions=True)


async def main():
    server = await asyncio.start_server(relay, "127.0.0.1", 6443)
    await server.serve_forever()


asyncio.run(main())
