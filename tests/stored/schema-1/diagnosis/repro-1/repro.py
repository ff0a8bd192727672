"""Shows one fault of a runtime: see README.md. The last line printed is REPRODUCED or NOT REPRODUCED."""

import multiprocessing
import os
import sys
import time

MODEL = 'model.onnx'
INPUTS = ['t0']
OUTPUTS = ['t1']
PROVIDERS = ['cpu']
RUNTIME = 'onnxruntime'
SETTINGS = {}
ENV = {'ORT_DISABLE_TELEMETRY': '1'}
SYMPTOM = 'differs'
INPUT_COUNT = 1
RUNS = 3
SECONDS = 600
MARKER = None
OUTPUT = 0
FEWEST_WRONG = 1

os.chdir(os.path.dirname(os.path.abspath(__file__)))
os.environ.update(ENV)

import numpy as np


def start():
    global ort
    import onnxruntime as ort

    known = {name.lower(): name for name in ort.get_available_providers()}
    PROVIDERS[:] = [known[device + "executionprovider"] for device in PROVIDERS]
    return ort.__version__


def load():
    options = ort.SessionOptions()
    for key, value in SETTINGS.items():
        if "." in key:
            options.add_session_config_entry(key, str(value))
        elif hasattr(options, key):
            choices = getattr(getattr(options, key), "__members__", None)
            setattr(options, key, choices.get(value, getattr(options, key)) if choices else value)
    if MARKER is not None:  # Take memory from the marked heap.
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    disabled = set(SETTINGS.get("disabled_optimizers", ()))
    session = ort.InferenceSession(MODEL, options, providers=PROVIDERS, disabled_optimizers=disabled)
    session.disable_fallback()
    return lambda inputs: session.run(OUTPUTS, dict(zip(INPUTS, inputs)))


def judge(outputs, data):
    """An element is right if it is within rounding of its true value. Where a tie leaves it open, anything is."""
    actual, expected, allowed = np.asarray(outputs[OUTPUT]), data["expected"], data["allowed"]
    if actual.shape != expected.shape:
        return "The shape is %s, and should be %s." % (actual.shape, expected.shape)
    with np.errstate(all="ignore"):
        right = (actual == expected) | (abs(actual.astype(np.float64) - expected) < allowed) | np.isinf(allowed)
    wrong = np.flatnonzero(~right)
    if wrong.size >= FEWEST_WRONG:
        found = (wrong.size, actual.size, wrong[:6], actual.flat[wrong[:6]], expected.flat[wrong[:6]])
        return "%d of %d values are wrong.\nposition %s\nactual   %s\nexpected %s" % found


def attempt(pipe):
    """Sends the symptom seen, and its details."""
    with np.load("data.npz") as file:
        data = dict(file)
    inputs = [data["input_%d" % index] for index in range(INPUT_COUNT)]
    pipe.send("%s %s" % (RUNTIME, start()))
    try:
        run, deadline = load(), time.time() + SECONDS / 2
        for _ in range(RUNS):
            wrong = judge(run(inputs), data)
            if wrong:
                return pipe.send(("differs", wrong))
            if time.time() > deadline:
                break
        del run
    except Exception as error:
        text = "%s" % (error,)
        return pipe.send(("failed", text))
    pipe.send(("right", 'The result is right.'))


def main():
    """The runtime gets a process of its own, as it may crash or hang."""
    forks = hasattr(os, "fork") and hasattr(multiprocessing, "get_context")
    context = multiprocessing.get_context("fork") if forks else multiprocessing
    pipe, other_end = context.Pipe()
    child = context.Process(target=attempt, args=(other_end,))
    child.start()
    other_end.close()
    seen, text = "failed", "The runtime did not start."
    try:
        print(pipe.recv())
        seen, text = "crashed", "The process died."
        seen, text = pipe.recv() if pipe.poll(SECONDS) else ("hung", "No result after %d s." % SECONDS)
    except EOFError:
        child.join(10)
        text += " Its exit status was %s." % child.exitcode
    if child.is_alive():
        os.kill(child.pid, 9)
    child.join()
    print(text)
    if seen not in (SYMPTOM, "right"):
        print("INCONCLUSIVE: this release goes wrong in another way, which may hide the fault.")
    print("REPRODUCED" if seen == SYMPTOM else "NOT REPRODUCED")


if __name__ == "__main__":
    main()
