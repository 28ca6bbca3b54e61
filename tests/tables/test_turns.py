import threading

from sqai_defs.tables.turns import turn


def test_nobody_waits_for_ever_on_a_turn_that_runs_long():
    served = threading.Event()

    def other():
        with turn():
            served.set()

    with turn():
        threading.Thread(target=other, daemon=True).start()
        assert served.wait(30)
