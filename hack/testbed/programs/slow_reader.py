"""slow_reader.py NAMESPACE/FOLDER, in a sidecar: asks the built-in store for a layer 30 times, and reads none of it."""

import sys
import time

from compilecache.store.backends.built_in import BuiltInBackend

store = BuiltInBackend(f"builtin://{sys.argv[1]}")
layer = max(store.blobs("keys"), key=lambda blob: blob.size)
connections = [store._connect() for _ in range(30)]
for connection in connections:
    connection.request("GET", f"{store._url(layer.name)}?offset=0&size={layer.size}", headers=store._headers())
print("frozen", flush=True)
time.sleep(60)
