from datetime import datetime

from durable import Clock


class SetClock(Clock):
    """It moves only when it is set, or when a run pauses."""

    def __init__(self, text="2027-01-04 12:00Z"):
        self.pauses = []
        self.set(text)

    def set(self, text):
        self.now = datetime.fromisoformat(text).timestamp()

    def time(self):
        return self.now

    def wait(self, seconds):
        self.pauses.append(round(seconds, 3))
        self.now += seconds
        return 0.0
