"""Runs scripts in forks of a process that has imported PyTorch, which otherwise takes seconds.

python warm_python.py SOCKET                  serves, until its standard input ends
python -S warm_python.py SOCKET SCRIPT ARG..  acts as `python SCRIPT ARG..`, also as a lane

The server also imports the modules that $WARM_MODULES names.
"""

import marshal
import os
import socket
import sys


def ask(address, command):
    lane = os.environ.get("TALLY_LANE", "").split()
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        server.connect(address)
        request = marshal.dumps((command, dict(os.environ), os.getcwd()))  # noqa: PTH109
        socket.send_fds(server, [request], [1, 2, *map(int, lane[1:3])])
        code = server.recv(1)
    sys.exit(code[0] if code else 1)


def run(client):
    import atexit
    import runpy
    import threading

    request, (out, errors, *lane), *_ = socket.recv_fds(client, 1 << 17, 4)
    sys.argv, environment, folder = marshal.loads(request)
    os.dup2(out, 1)
    os.dup2(errors, 2)
    os.chdir(folder)
    os.environ.update(environment)
    if lane:
        version, _, _, main = environment["TALLY_LANE"].split()
        os.environ["TALLY_LANE"] = f"{version} {lane[0]} {lane[1]} {main}"
    sys.path[:0] = environment["PYTHONPATH"].split(":")
    threading.Thread(target=lambda: client.recv(1) or os._exit(1), daemon=True).start()
    atexit._clear()
    code = 0
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as error:
        code = int(bool(error.code))
    except BaseException:
        sys.excepthook(*sys.exc_info())
        code = 1
    atexit._run_exitfuncs()
    sys.stdout.flush()
    client.send(bytes([code]))
    os._exit(code)


def serve(address):
    import select
    import signal

    import torch

    torch.set_num_threads(1)
    for module in os.environ.get("WARM_MODULES", "").split():
        __import__(module)
    weight = torch.zeros(1, requires_grad=True)
    torch.autograd.backward(weight, torch.ones(1))
    torch.optim.SGD([weight]).step()  # These import much more.
    torch.use_deterministic_algorithms(False)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        server.bind(address)
        server.listen()
        print("ready", flush=True)
        while sys.stdin not in select.select([server, sys.stdin], [], [])[0]:
            with server.accept()[0] as client:
                if os.fork() == 0:
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    torch.seed()
                    run(client)


if sys.argv[2:]:
    ask(sys.argv[1], sys.argv[2:])
else:
    serve(sys.argv[1])
