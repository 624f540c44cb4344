OPT = {}


def X(name, default):
    return OPT.get(name, default)
