"""The service's stack with nothing on it: `python -m bench.empty_server --port 8000`."""

import sys

import uvicorn
from fastapi import FastAPI

app = FastAPI(telemetry={"tracing": False, "metrics": False, "logs": False})


@app.post("/empty")
async def empty() -> None:
    pass


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[-1]), access_log=False, proxy_headers=False)
