"""Input past each limit of docs/limits.md. As a script, it tries them all under a cap on memory."""

import gzip
import json
import resource
import struct
import sys
import zipfile
import zlib
from pathlib import Path

import numpy as np
from scipy import sparse

import hingemix as hm

CAP = 1 << 30
X, Y = np.random.default_rng(0).normal(size=(20, 2)), np.arange(20) % 2


def read(name, content, **options):
    Path(name).write_bytes(content)
    return hm.read_data(name, **options)


def command(*arguments):
    from hingemix.cli._app import app

    app(list(arguments), standalone_mode=False)


def wide(width):
    return sparse.csr_array((np.ones(20), np.arange(20), np.arange(21)), shape=(20, width))


def many_classes(count):
    return np.zeros((3 * count, 1)), np.arange(3 * count) % count


def vast_npy():
    with Path("a.npy").open("wb") as stream:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**3)}
        np.lib.format.write_array_header_1_0(stream, header)
    hm.read_data("a.npy")


def vast_npz():
    with zipfile.ZipFile("a.npz", "w") as archive:
        archive.writestr("X.npy", b"")
        archive.getinfo("X.npy").file_size = 2 * CAP
    hm.read_data("a.npz")


def vast_matlab():
    packed = zlib.compress(struct.pack("<II", 14, 3 * CAP) + bytes(1000))
    header = b"MATLAB 5.0".ljust(124) + b"\0\1IM"
    read("a.mat", header + struct.pack("<II", 15, len(packed)) + packed)


def vast_workbook():
    with zipfile.ZipFile("a.xlsx", "w") as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")
        archive.writestr("xl/worksheets/sheet1.xml", '<c r="XFD1048576"><v>1</v></c>')
    hm.read_data("a.xlsx")


def vast_model_file():
    hm.save(hm.SVC().fit(X, Y), "a.hmx")
    with Path("a.hmx").open("ab") as stream:
        stream.truncate(CAP // 2)
    hm.load("a.hmx")


def many_categories():
    Path("a.csv").write_text("k,x,y\n" + "".join(f"k{i // 3},{i},{i % 2}\n" for i in range(3003)))
    command("fit", "a.csv", "--target", "y")


def export_wide():
    hm.save(hm.SVC(gamma=1).fit(wide(2**26 + 1), Y), "wide.hmx")
    command("export", "wide.hmx", "wide.model")


def export_large():
    hm.save(
        hm.SVC().fit(0.1 * sparse.eye_array(600, 2**20, format="csr"), Y.repeat(30)), "large.hmx"
    )
    command("export", "large.hmx", "large.onnx")


def long_labels():
    model = hm.LinearSVC().fit(X, Y)
    model.classes_ = np.array(["a" * 2**25, "b" * 2**25], dtype=object)
    hm.save(model, "long.hmx")


def solve(*formulas):
    from hingemix.lagrange import stationary_points

    stationary_points(formulas[0], formulas[1:])


_ROOM = r"the limit is the memory that is available, 1\.1 GB"
#: By the first cell of the table's row: what to try, and what the refusal must say.
CASES = {
    "The size that a file's header claims": [
        (lambda: read("a-idx", struct.pack(">4I", 0x803, 10**6, 100, 100)), _ROOM),
        (vast_npy, "more data than fits in memory"),
        (vast_npz, _ROOM),
        (vast_matlab, _ROOM),
    ],
    "A workbook's sheet": [(vast_workbook, _ROOM)],
    "A line of text": [
        (lambda: read("a.gz", gzip.compress(b"1," * 2**20) * 2), "limit of 2,097,152"),
        (lambda: read("b.gz", gzip.compress(b" 1:1" * 2**18) * 65), "limit of 67,108,864"),
    ],
    "A side of a sparse matrix in a file, and so a LIBSVM index": [
        (lambda: read("a.svm", b"1 1:1\n0 2000000000:1\n"), "limit for so few is 16,777,216"),
    ],
    "Axes of an IDX file": [
        (lambda: read("b-idx", struct.pack(">10IB", 0x809, *[1] * 9, 0)), "the limit is 8"),
    ],
    "Values of a text column": [(many_categories, "1,001")],
    "Features of an SVM": [(lambda: hm.SVC().fit(wide(2**31), Y), "limit is 2,147,483,647")],
    "Weights of a linear model": [
        (lambda: hm.LinearSVC().fit(wide(2**30), Y), _ROOM),
        (lambda: hm.LinearSVR().fit(wide(2**30), Y), _ROOM),
        (lambda: hm.PegasosClassifier().fit(wide(2**30), Y), _ROOM),
    ],
    "Covariances of a mixture": [
        (lambda: hm.GaussianMixture(2).fit(X.repeat(10**4, axis=1)), _ROOM),
        (lambda: hm.GaussianMixtureSearch([2]).fit(X.repeat(10**4, axis=1)), _ROOM),
    ],
    "Classes": [(lambda: hm.SVC().fit(X.repeat(2350, 0), np.arange(47_000)), "looks continuous")],
    "Classes of a kernel SVM": [
        (lambda: hm.SVC().fit(*many_classes(2001)), "at most 2,000"),
        (lambda: hm.NystroemSVC().fit(*many_classes(201)), "200"),
    ],
    "Centres": [(lambda: hm.NystroemSVC(20_000).fit(X.repeat(1000, 0), Y.repeat(1000)), "at most")],
    "Pegasos steps": [(lambda: hm.PegasosClassifier(epochs=2**50).fit(X, Y), r"2\*\*53")],
    "`PolynomialKernelMap`": [
        (lambda: hm.PolynomialKernelMap(1001).fit(X), "1,?000"),
        (lambda: hm.PolynomialKernelMap(5).fit(X.repeat(500, axis=1)), "limit is 5,000,000"),
        (lambda: hm.PolynomialKernelMap().fit_transform(np.ones((1000, 1001))), "500,000,000"),
    ],
    "Members in `bagging_curve` and `--bag`": [
        (lambda: hm.bagging_curve(hm.SVC(), X, Y, X, Y, sizes=[10_001]), "10,000"),
        (lambda: command("fit", "digits", "--bag", "10001"), "10000"),
    ],
    "`--components` of `cluster`": [
        (lambda: command("cluster", "digits", "--components", "1-99999999999"), "1,?000"),
    ],
    "`--lambdas` of `study`": [
        (lambda: command("study", "digits", "--lambdas", str([*range(1, 102)])[1:-1]), "100"),
    ],
    "Size of a value": [
        (lambda: hm.LinearSVC().fit(X * 1e51, Y), r"limit of 1e\+50"),
        (lambda: hm.GaussianMixture().fit(X * 1e102), r"limit is ±1e\+101"),
        (lambda: hm.SVC().fit(X * 1e146, Y), "kernel overflows"),
        (lambda: hm.PegasosClassifier().fit(X * 1e151, Y), "overflows"),
    ],
    "The largest sample weight": [(lambda: hm.SVC().fit(X, Y, 1e81), r"to 1e\+80")],
    "A model file": [(vast_model_file, _ROOM), (long_labels, "limit is 64 MiB")],
    "An exported model": [(export_wide, "67,108,864"), (export_large, "holds at most 2")],
    "A Lagrange problem": [
        (lambda: solve("+".join(f"x{i}" for i in range(13))), "limits are 12 and 24"),
        (lambda: solve("x", *(f"x <= {i}" for i in range(25))), "limits are 12 and 24"),
    ],
    "A formula": [
        (lambda: solve("x+" * 1000 + "x"), "limit is 2,000"),
        (lambda: solve("(" * 31 + "x" + ")" * 31), "more than 30 deep"),
        (lambda: solve("1e101 x"), "more than 100 digits"),
        (lambda: solve("x + 9^9^9"), "limit is 1,000"),
    ],
}


def outcome(attempt):
    try:
        attempt()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return "It was accepted."


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    # A cache larger than memory is no error: it is cut to fit.
    rows = np.arange(30_000.0)[:, None] % 2
    hm.SVC(cache_size=1e5).fit(rows, rows[:, 0])
    found = {row: [outcome(attempt) for attempt, _ in cases] for row, cases in CASES.items()}
    Path(sys.argv[1]).write_text(json.dumps(found))
