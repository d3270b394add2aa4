"""FedAvg as a stock Flower app, on the Message API. `with_flower.py` bundles and runs it."""

import time
from functools import cache

import torch
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from task import Task, laps, report

client = ClientApp()
server = ServerApp()
load_task = cache(Task.load)


@client.train()
def train(message: Message, context: Context) -> Message:
    task = load_task(context.run_config["folder"])
    x, y = task.train[message.content["config"]["client"]]
    model, loss = task.model(), task.loss_class()()
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    optimizer = torch.optim.SGD(model.parameters(), lr=task.lr)
    for _ in range(task.epochs):
        # A DataLoader would fetch row by row, and that cost would not be Flower's.
        for batch in torch.randperm(len(y)).split(task.batch_size):
            optimizer.zero_grad()
            loss(model(x[batch]), y[batch]).backward()
            if task.max_grad_norm:
                torch.nn.utils.clip_grad_norm_(model.parameters(), task.max_grad_norm)
            optimizer.step()
    weight = MetricRecord({"num-examples": len(y)})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": weight})
    return Message(content, reply_to=message)


class GivenCohorts(FedAvg):
    """Flower's sampling has no seed. Nodes keep no state, so each is told which client to be."""

    def __init__(self, task: Task) -> None:
        clients, self._cohorts = len(task.train), task.cohorts
        size = len(task.cohorts[0])
        super().__init__(
            fraction_train=size / clients,
            fraction_evaluate=0.0,
            min_train_nodes=size,
            min_available_nodes=clients,
        )

    def configure_train(self, server_round, arrays, config, grid):
        messages = list(super().configure_train(server_round, arrays, config, grid))
        for message, number in zip(messages, self._cohorts[server_round - 1], strict=True):
            numbered = ConfigRecord({"client": number})
            message.content = RecordDict({"arrays": arrays, "config": numbered})
        return messages

    def aggregate_train(self, server_round, replies):
        replies = list(replies)
        # FedAvg would go on without them, and the round would look fast.
        if sum(not reply.has_error() for reply in replies) < len(self._cohorts[server_round - 1]):
            raise RuntimeError(f"Clients failed: {[r.error for r in replies if r.has_error()][:1]}")
        return super().aggregate_train(server_round, replies)


@server.main()
def serve(grid: Grid, context: Context) -> None:
    task, moments = load_task(folder := context.run_config["folder"]), []
    model = task.model()
    result = GivenCohorts(task).start(
        grid,
        ArrayRecord(model.state_dict()),
        num_rounds=len(task.cohorts),
        evaluate_fn=lambda number, arrays: moments.append(time.perf_counter()),
    )
    model.load_state_dict(result.arrays.to_torch_state_dict())
    report(folder, laps(moments), task.score(lambda client: model))
