"""Stands in for the display, and ends the script at its first frame."""

from sensor import Finished


def init():
    pass


def display(frame):
    raise Finished
