"""An agent that stays on the SDK of the old version. It makes one call, and prints what it was told."""

import json
import sys

from custos import Gate

url, key, tool, args, trace, patience = json.loads(sys.stdin.read())
with Gate.connect(url, key, timeout=patience) as gate:
    result = gate.authorize(tool, args, trace_id=trace)
    told = {"call_id": result.id, "salt": result.salt, "decision": result.decision, "status": result.status}
    if result.allowed:
        gate.finish(result, "done")
        told["runs"] = [(result.args, "ok")]
print(json.dumps(told))
