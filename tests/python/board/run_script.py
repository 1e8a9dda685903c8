"""Runs net.py in the current folder as a board would, and then prints an expression in it as JSON."""

import builtins
import json
import sys

import sensor
import uctypes

names = {"__name__": "__main__", "id": lambda task: uctypes.addressof(task.fields), "sensor": sensor}
names["open"] = lambda path, mode: builtins.open(path.replace("/sd/", ""), mode)  # noqa: SIM115
with open("net.py") as file:
    try:  # noqa: SIM105
        exec(file.read(), names)
    except sensor.Finished:
        pass
names["picture"] = lambda: sensor.Picture((names["WIDTH"], names["HEIGHT"]), True)
print(json.dumps(eval(sys.argv[1], names)))
