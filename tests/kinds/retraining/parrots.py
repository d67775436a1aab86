"""Learners that say a few words and train at once, and a plug-in reward that reads a file."""

from pathlib import Path

import numpy as np

from tracker import plugins


class Parrot(plugins.Learner):
    def __init__(self, words, saved=None):
        self.words = np.array(words, object)
        self.p = np.load(saved / "p.npy") if saved else np.full(len(words), 1 / len(words))

    def draw(self, n, rng):
        drawn = rng.choice(len(self.words), n, p=self.p)
        return plugins.Batch(drawn, texts=self.words[drawn])

    def fit(self, picks, rng):
        counts = np.bincount(picks.items.astype(int), picks.times, len(self.words))
        self.p = (self.p + counts / picks.size) / 2

    def save(self, folder):
        np.save(folder / "p.npy", self.p)
        (folder / "more").mkdir()
        (folder / "more" / "words.txt").write_text(" ".join(self.words))


class Repeating(plugins.LearnerType):
    repeats = True

    @classmethod
    def make(cls, setting):
        return Parrot(["aaa", "z", "az", "zzzz"], setting.saved)


class Saving(Repeating):
    repeats, saves = False, True


class Letter(plugins.RewardType):
    @classmethod
    def make(cls, keys, hints):
        return lambda texts, prompts: [t.count(Path("letter.txt").read_text()) for t in texts]


KEY = "sk-FAKE0123456789abcdefFAKE0123456789"


class Hosted(Repeating):
    api_key: plugins.Text

    @classmethod
    def make(cls, setting):
        assert setting.keys["api_key"] == KEY
        return super().make(setting)


class Judge(plugins.RewardType):
    api_key: plugins.Text

    @classmethod
    def make(cls, keys, hints):
        return lambda texts, prompts: [len(text) * (keys["api_key"] == KEY) for text in texts]
