"""neuraloperator behind FastAPI, as one writes it by hand. PEER_OPERATOR is the folder of the Operator to copy."""

import os

import torch
from fastapi import FastAPI, Request, Response

from load import from_npy, to_npy
from opforge.models.operator import Operator
from opforge.runtime import keep_freed_memory
from peers import neuraloperator_copy, peer_inputs

keep_freed_memory()
app, ours = FastAPI(), Operator.load(os.environ["PEER_OPERATOR"]).network
model = neuraloperator_copy(ours).eval()


@app.post("/infer")
async def infer(request: Request):
    inputs = torch.from_numpy(from_npy(await request.body()))
    with torch.inference_mode():
        outputs = model(peer_inputs(ours.inputs(inputs))).permute(0, 3, 2, 1)
        return Response(to_npy(ours.head.statistics.restore(outputs).numpy()))


@app.get("/health")
async def health():
    return {}
