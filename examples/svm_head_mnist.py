"""Trains one small convolutional network on MNIST twice: with an SVM head, and by cross-entropy.

    python examples/svm_head_mnist.py MNIST_FOLDER

The folder holds MNIST's four IDX files. Both runs have the same first weights and batches.
"""

import argparse
from functools import partial

import torch
from torch import nn

from hingemix import read_data
from hingemix.torch import SVMHead

WIDTH, N_CLASSES, BATCH = 64, 10, 128


def make_body():
    return nn.Sequential(
        nn.Conv2d(1, 16, 5, stride=2),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, stride=2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * 5 * 5, WIDTH),
        nn.ReLU(),
    )


def tensors(split):
    return torch.tensor(split.X).reshape(-1, 1, 28, 28) / 255, torch.tensor(split.y).long()


def train(images, labels, use_svm, epochs):
    torch.manual_seed(0)
    body = make_body()
    if use_svm:
        head = SVMHead(WIDTH, N_CLASSES, C=1.0)
        objective = partial(head.objective, n_rows=len(labels))
    else:
        head, objective = nn.Linear(WIDTH, N_CLASSES), nn.CrossEntropyLoss()
    network = nn.Sequential(body, head)
    batches = [rows for _ in range(epochs) for rows in torch.randperm(len(labels)).split(BATCH)]
    optimiser = torch.optim.Adam(network.parameters(), lr=3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, len(batches))
    for rows in batches:
        optimiser.zero_grad()
        objective(network(images[rows]), labels[rows]).backward()
        optimiser.step()
        schedule.step()
    return network


@torch.no_grad()
def accuracy(network, images, labels):
    predicted = torch.cat([network(batch).argmax(dim=1) for batch in images.split(1000)])
    return (predicted == labels).double().mean().item()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", help="MNIST's IDX files")
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(1)
    data = read_data(options.folder)
    training, test = tensors(data.train), tensors(data.test)
    for name, use_svm in [("SVM head", True), ("Cross-entropy", False)]:
        network = train(*training, use_svm, options.epochs)
        print(f"{name:<14} test accuracy {accuracy(network, *test):.2%}", flush=True)


if __name__ == "__main__":
    main()
