def rules(ids):
    return []


def catalog():
    return {}


def listing():
    return "no bugs yet"
