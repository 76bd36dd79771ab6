"""A collector of OTLP over HTTP, on a real socket."""

import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


@dataclass
class Span:
    name: str
    id: bytes
    parent: bytes
    trace: bytes
    attributes: dict
    resource: dict
    events: list
    links: list
    error: str | None
    dropped: int
    children: list = field(default_factory=list)

    @property
    def kind(self):
        return self.attributes.get("openinference.span.kind", self.name)

    @property
    def shape(self):
        """Such as `AGENT(LLM TOOL(CHAIN) LLM)`."""
        return self.kind + (f"({' '.join(child.shape for child in self.children)})" if self.children else "")

    def __getitem__(self, name):
        return self.attributes[name]


def _plain(attributes):
    return {each.key: _value(each.value) for each in attributes}


def _value(value):
    found = getattr(value, value.WhichOneof("value"))
    return [_value(item) for item in found.values] if value.HasField("array_value") else found


class Collector:
    def __init__(self, delay=0):
        self.requests = requests = []

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                requests.append(
                    (self.path, self.headers, self.rfile.read(int(self.headers["content-length"])))
                )
                time.sleep(delay)
                self.send_response(200)
                self.send_header("content-length", "0")
                self.end_headers()

            def log_message(self, *args):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.provider = None

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *args):
        self._server.shutdown()
        self._server.server_close()

    def raw(self):
        if self.provider:
            self.provider.force_flush()
        return b"".join(body for _, _, body in self.requests)

    def spans(self, kind=None):
        """In the order in which they began, each with its children."""
        sent = [
            (span, group.resource)
            for group in ExportTraceServiceRequest.FromString(self.raw()).resource_spans
            for scope in group.scope_spans
            for span in scope.spans
        ]
        found = {
            span.span_id: Span(
                span.name,
                span.span_id,
                span.parent_span_id,
                span.trace_id,
                _plain(span.attributes),
                _plain(resource.attributes),
                [(event.name, _plain(event.attributes)) for event in span.events],
                [link.span_id for link in span.links],
                span.status.message if span.status.code == span.status.STATUS_CODE_ERROR else None,
                span.dropped_attributes_count,
            )
            for span, resource in sorted(sent, key=lambda pair: pair[0].start_time_unix_nano)
        }
        for span in found.values():
            if span.parent:
                found[span.parent].children.append(span)
        return [span for span in found.values() if kind in (None, span.kind)]

    def tree(self):
        spans = self.spans()
        [root] = [span for span in spans if not span.parent]
        assert {span.trace for span in spans} == {root.trace}
        return root
