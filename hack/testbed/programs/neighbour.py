"""Other software that a cluster may run, over TLS on port 8443. It prints its authority's certificate.

POST /old: a webhook that drops the fields of init containers that it does not know.
POST /defaults: one that gives pods a uid, and caps every emptyDir.
GET: the resource metrics API, by which every container of the pods in argv uses 10 millicores.
"""

import base64
import json
import signal
import ssl
import sys
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from compilecache.kube.authority import new_authority, new_server

host, namespace, *pods = sys.argv[1:]


def without_new_fields(spec):
    return [
        {"op": "remove", "path": f"/spec/initContainers/{index}/restartPolicy"}
        for index, container in enumerate(spec.get("initContainers", ()))
        if "restartPolicy" in container
    ]


def defaults(spec):
    user = {"op": "add", "path": "/spec/securityContext", "value": {"runAsUser": 1000, "runAsNonRoot": True}}
    return [user] + [
        {"op": "add", "path": f"/spec/volumes/{index}/emptyDir/sizeLimit", "value": "100Mi"}
        for index, volume in enumerate(spec["volumes"])
        if "emptyDir" in volume
    ]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["request"]
        spec = request["object"]["spec"]
        patch = defaults(spec) if self.path.startswith("/defaults") else without_new_fields(spec)
        encoded = base64.b64encode(json.dumps(patch).encode()).decode()
        response = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch", "patch": encoded}
        self.answer(apiVersion="admission.k8s.io/v1", kind="AdmissionReview", response=response)

    def do_GET(self):
        if "/pods" not in self.path:
            return self.answer(
                apiVersion="v1", kind="APIResourceList", groupVersion="metrics.k8s.io/v1beta1", resources=[]
            )
        usage = [{"name": name, "usage": {"cpu": "10m"}} for name in ("model", "compile-cache-save")]
        sample = {"timestamp": datetime.now(UTC).isoformat(), "window": "1s", "containers": usage}
        items = [{"metadata": {"name": pod, "namespace": namespace}} | sample for pod in pods]
        return self.answer(apiVersion="metrics.k8s.io/v1beta1", kind="PodMetricsList", items=items)

    def answer(self, **body):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


signal.signal(signal.SIGTERM, lambda *_: sys.exit())
authority = new_authority()
own = new_server(authority, host)
Path("/tmp/pem").write_bytes(own.key + own.certificate)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("/tmp/pem")
server = ThreadingHTTPServer(("", 8443), Handler)
server.socket = tls.wrap_socket(server.socket, server_side=True)
print(base64.b64encode(authority.certificate).decode(), "serving", sep="\n", flush=True)
server.serve_forever()
