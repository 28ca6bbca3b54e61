"""Captures and integrates the one collection of the project in this folder, with every default."""

import argparse

from sqai_defs import Project

parser = argparse.ArgumentParser()
parser.add_argument("-p")
parser.add_argument("--missing", action="store_true")
parser.add_argument("--recapture", metavar="SLOT")
options = parser.parse_args()

project = Project(".")
(name,) = project.collection_names()
if options.recapture:
    project.recapture(name, slots=[options.recapture])
else:
    project.capture(name, options.p, missing=options.missing)
project.integrate(name, options.p, pending=options.missing)
