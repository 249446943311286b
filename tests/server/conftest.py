import contextlib
import http.client
import threading
from dataclasses import dataclass

import pytest

uvicorn = pytest.importorskip("uvicorn")


@dataclass
class Client:
    port: int
    service: object = None

    def connect(self):
        return contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60))

    def ask(self, path, body=None, **headers):
        """Return the status, the headers and the body. With a body it is a POST."""
        with self.connect() as connection:
            named = {name.replace("_", "-"): value for name, value in headers.items()}
            connection.request("GET" if body is None else "POST", path, body, named)
            answer = connection.getresponse()
            return answer.status, answer.headers, answer.read()


@pytest.fixture
def serve():
    """Serve a model or a folder on loopback, from a thread of this process."""
    from rewarm.server.app import build_app
    from rewarm.server.guard import Policy
    from rewarm.server.running import bound_socket
    from rewarm.server.service import Service

    def start(source, name="net", max_pixels=10**6, max_body=2**20, max_queue=64, **policy):
        service = Service(name, source, max_pixels, device="cpu", engine="torch")
        stack.callback(service.close)
        app = build_app(service, Policy(max_body, max_queue, **policy))
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off", ws="none"))
        listener = stack.enter_context(bound_socket("127.0.0.1", 0))
        listener.listen()
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        port = listener.getsockname()[1]
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        return Client(port, service)

    with contextlib.ExitStack() as stack:
        yield start
