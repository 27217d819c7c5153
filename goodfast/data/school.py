"""Plays out a simulated school. All its students take their next turn together, as one array operation."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from goodfast.data.laws import DAY, HOUR, Laws

MOST_CONCEPTS = 4  # on one question
INSIGHT_GAIN = 1.5
SWITCHING_ON = 0.25  # the chance that a student who is guessing attends again
MONTH = 30 * DAY


class Turn(NamedTuple):
    """One answer of each student who is still active."""

    question: np.ndarray
    correct: np.ndarray
    submitted: np.ndarray  # seconds on the student's clock
    elapsed: np.ndarray  # seconds
    credit: np.ndarray


class Bank:
    """A school's questions. Question q's first concept is q modulo the number of concepts."""

    def __init__(self, laws: Laws, questions: int, concepts: int, rng: np.random.Generator) -> None:
        first = np.arange(questions) % concepts
        self.per_concept = np.bincount(first)
        extra = rng.integers(concepts, size=(questions, MOST_CONCEPTS - 1))
        present = (rng.random(extra.shape) < laws.extra_concepts).cumprod(1).astype(bool)
        # A slot that is not used repeats the first concept.
        members = np.column_stack([first, np.where(present, extra, first[:, None])])
        self.concepts = members if present.any() else members[:, :1]
        by_concept = rng.normal(0, laws.concept_spread, concepts)[self.concepts].mean(1)
        self.relative_easiness = by_concept + rng.normal(0, laws.question_spread, questions)
        self.discrimination = rng.lognormal(0, laws.discrimination_spread, questions)
        self.guess = laws.guess * (rng.random(questions) >= laws.open_share)
        self.retry_gain = rng.normal(laws.retry_gain, laws.retry_spread, questions)
        self.practice_gain = laws.practice_gain * rng.lognormal(0, laws.gain_spread, concepts)
        self.length = rng.lognormal(0, laws.answer_spread / 2, questions)
        self.template = first + concepts * (np.arange(questions) // concepts // laws.template_size)
        self.templates = int(self.template.max()) + 1
        if laws.template_spread:
            self.relative_easiness += rng.normal(0, laws.template_spread, self.templates)[self.template]
        by_template = np.argsort(first, kind="stable").argsort()
        self.number = by_template if laws.ids_by_template else np.arange(questions)


class School:
    """The hidden state of every student. Those who leave first must come last, so the active are a prefix."""

    def __init__(self, laws: Laws, students: int, questions: int, concepts: int, rng: np.random.Generator):
        self.laws, self.rng, self.bank = laws, rng, Bank(laws, questions, concepts, rng)
        self.ability = rng.normal(0, laws.ability_spread, students)
        self.pace = rng.lognormal(0, laws.answer_spread / 2, students)
        self.mood, self.run_luck = rng.normal(size=(2, students))
        self.clock, self.streak, self.sitting = np.zeros((3, students))
        self.guessing, self.was_right = np.zeros(students, bool), np.ones(students, bool)
        self.concept = rng.integers(min(concepts, 3) if laws.order == "course" else concepts, size=students)
        self.question, self.progress = np.zeros((2, students), int)

        by_concept = (students, concepts)
        self.talent = rng.standard_normal(by_concept, np.float32) * np.float32(laws.talent_spread)
        self.practice, self.warmth, self.insight = np.zeros((3, *by_concept), np.float32)
        self.practised_at = np.zeros(by_concept)
        self.place, self.durability = np.zeros(by_concept, np.int32), np.ones(by_concept, np.float32)
        # Only a school whose laws need them keeps these large tables.
        self.knack = rng.normal(0, laws.knack_spread, (students, questions if laws.knack_spread else 0))
        by_template = students, self.bank.templates if laws.template_knack_spread or laws.template_gain else 0
        self.template_knack = rng.normal(0, laws.template_knack_spread, by_template)
        self.met_template = np.zeros(by_template, bool)
        # A stability of 0 marks a question that the student has not met.
        self.stability, self.seen_at = np.zeros((2, students, questions if laws.recall else 0))

    def take_turn(self, active: int) -> Turn:
        """The next answer of each of the first `active` students."""
        who = np.arange(active)
        self._pass_time(who)
        retries = ~self.was_right[who] & (self.rng.random(active) < self.laws.retry)
        drilled = self.rng.random(active) < self.laws.drill if self.laws.drill else False
        question = self.question[who] = self._choose(who, retries | drilled & (self.progress[who] > 0))
        skill = self._logit(who, question) + retries * self.bank.retry_gain[question]
        retention = self._retention(who, question) if self.laws.recall else np.zeros(active)
        # Where a question is retried, its answer has not been shown yet.
        knows = 1 - expit(-skill) * (1 - self.laws.recall * retention * ~retries)
        guess = self.bank.guess[question]
        chance = np.where(self.guessing[who], guess + 0.05, guess + (1 - guess - self.laws.slip) * knows)
        luck = self.rng.random(active)
        correct, margin = luck < chance, logit(chance) - logit(luck)
        credit = expit(self.laws.credit_slope * margin + logit(self.laws.pass_mark))
        elapsed = self._answer_time(who, question, knows, correct)
        self.clock[who] += elapsed
        self._learn_concepts(who, question, correct)
        if self.laws.recall:
            self._remember(who, question, correct, retention)
        self.was_right[who], self.streak[who] = correct, (self.streak[who] + 1) * correct
        return Turn(question, correct, self.clock[who], elapsed, credit)

    def _pass_time(self, who: np.ndarray) -> None:
        laws, rng, count = self.laws, self.rng, len(who)
        rested = rng.random(count) < 1 / laws.sitting_length
        away = rng.lognormal(np.log(laws.break_seconds), laws.break_spread, count)
        if laws.absence:
            away = np.where(
                rng.random(count) < laws.absence, rng.lognormal(np.log(2 * MONTH), 1.7, count), away
            )
        if laws.drift_half_life and rested.any():
            self._drift(who[rested], away[rested])
        self.clock[who] += np.where(rested, away, 1 + rng.exponential(laws.answer_seconds / 4, count))
        self.sitting[who] = (self.sitting[who] + 1) * ~rested
        kept = laws.mood_persistence * np.where(rested, 0.5, 1)
        self.mood[who] = kept * self.mood[who] + np.sqrt(1 - kept**2) * rng.normal(size=count)
        flips = rng.random(count) < np.where(self.guessing[who], SWITCHING_ON, laws.switching_off)
        self.guessing[who] = (self.guessing[who] ^ flips) & ~rested

    def _drift(self, who: np.ndarray, away: np.ndarray) -> None:
        """After a long enough break, what a student once showed of a concept says little."""
        kept = 0.5 ** (away[:, None] / self.laws.drift_half_life)
        fresh = self.rng.normal(0, self.laws.talent_spread, self.talent[who].shape)
        self.talent[who] = kept * self.talent[who] + np.sqrt(1 - kept**2) * fresh
        self.insight[who] *= kept

    def _choose(self, who: np.ndarray, again: np.ndarray) -> np.ndarray:
        self.progress[who] += ~again
        if self.laws.order == "test":
            fresh = (self.progress[who] - 1) % len(self.bank.concepts)
        else:
            fresh = self._most_due(who) if self.laws.order == "review" else self._practise(who, again)
        return np.where(again, self.question[who], fresh)

    def _practise(self, who: np.ndarray, again: np.ndarray) -> np.ndarray:
        """A question on the student's current concept, which changes at the end of a run."""
        laws, rng, count, concepts = self.laws, self.rng, len(who), len(self.bank.per_concept)
        mastered = (self.streak[who] >= laws.streak_to_move_on) & (laws.streak_to_move_on > 0)
        moves = ~again & (mastered | (rng.random(count) < 1 / laws.run_length))
        in_turn = laws.order == "course"
        step = rng.geometric(0.6, count) if in_turn else rng.integers(concepts, size=count)
        concept = self.concept[who] = (self.concept[who] + moves * step) % concepts
        self.run_luck[who] = np.where(moves, rng.normal(size=count), self.run_luck[who])
        self.streak[who] *= ~moves
        size = self.bank.per_concept[concept]
        offered = (rng.random((laws.choices, count)) ** (1 + laws.popularity_skew) * size).astype(int)
        mismatch = np.abs(self.bank.relative_easiness[concept + concepts * offered] + self.ability[who])
        drawn = offered[mismatch.argmin(0), who]
        place = self.place[who, concept] % size if in_turn else drawn
        self.place[who, concept] += ~again
        return concept + concepts * place

    def _most_due(self, who: np.ndarray) -> np.ndarray:
        """Spaced review: the question that a rough scheduler finds most overdue, or else the next new one."""
        stability, age = self.stability[who], self.clock[who, None] - self.seen_at[who]
        laws = self.laws
        believed = laws.first_stability * (stability / laws.first_stability) ** laws.scheduler_insight
        interval = believed * (laws.review_below ** (-1 / laws.forgetting_power) - 1)
        overdue = age / (interval + 1e-9) * self.rng.lognormal(0, 1, age.shape)
        return np.where(stability > 0, overdue, 1.0).argmax(1)

    def _faded(self, who: np.ndarray, concepts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What is left now of the students' practice on these concepts, and of their warm-up."""
        at = who[:, None], concepts
        age = self.clock[who, None] - self.practised_at[at]
        return (
            self.practice[at] * 0.5 ** (age / (self.laws.practice_half_life * self.durability[at])),
            self.warmth[at] * 0.5 ** (age / self.laws.warm_up_half_life),
        )

    def _logit(self, who: np.ndarray, question: np.ndarray) -> np.ndarray:
        laws, concepts = self.laws, self.bank.concepts[question]
        practice, warmth = self._faded(who, concepts)
        skill = self.talent[who[:, None], concepts] + self.insight[who[:, None], concepts]
        skill = (
            skill
            + self.bank.practice_gain[concepts] * np.log1p(practice)
            + laws.warm_up_gain * np.log1p(warmth)
        )
        today = laws.mood_spread * self.mood[who] + laws.run_spread * self.run_luck[who]
        ability = self.ability[who] + skill.mean(1) + today
        ability -= laws.fatigue * (np.log1p(self.sitting[who]) - 2)
        if laws.rust or laws.study:
            at = who[:, None], concepts
            age = (self.clock[who, None] - self.practised_at[at]) * (self.practised_at[at] > 0)
            studied = laws.study * age / (age + 2 * DAY) * MONTH / (MONTH + age / 3)
            ability += (studied - laws.rust * np.log1p(age / (MONTH * self.durability[at]))).mean(1)
        if self.met_template.size:
            at = who, self.bank.template[question]
            ability += self.template_knack[at] + laws.template_gain * self.met_template[at]
        if laws.knack_spread:
            ability += self.knack[who, question]
        easiness = laws.easiness + self.bank.relative_easiness[question]
        return self.bank.discrimination[question] * ability + easiness

    def _first_stability(self, who: np.ndarray, question: np.ndarray) -> np.ndarray:
        talent = self.talent[who, self.bank.concepts[question, 0]]
        ease = self.ability[who] + talent + self.bank.relative_easiness[question]
        return self.laws.first_stability * np.exp(
            ease + (self.knack[who, question] if self.knack.size else 0)
        )

    def _retention(self, who: np.ndarray, question: np.ndarray) -> np.ndarray:
        """The strength of the memory of each question's answer, which falls as a power of its age."""
        stability, age = self.stability[who, question], self.clock[who] - self.seen_at[who, question]
        met = stability > 0
        stability = np.where(met, stability, self._first_stability(who, question))
        since_shown = {"asked": np.inf, "studied": 5 * self.laws.answer_seconds, "copied": 0}
        age = np.where(met, age, since_shown[self.laws.first_meeting])
        return (1 + age / stability) ** -self.laws.forgetting_power

    def _answer_time(
        self, who: np.ndarray, question: np.ndarray, knows: np.ndarray, correct: np.ndarray
    ) -> np.ndarray:
        laws = self.laws
        effort = laws.fluency * (2.5 - 4 * knows) + laws.wrong_slowdown * ~correct - 2 * self.guessing[who]
        usual = laws.answer_seconds * self.pace[who] * self.bank.length[question]
        return (usual * self.rng.lognormal(effort, laws.answer_spread)).clip(0.3, HOUR / 3)

    def _learn_concepts(self, who: np.ndarray, question: np.ndarray, correct: np.ndarray) -> None:
        concepts = self.bank.concepts[question]
        at, taught = (who[:, None], concepts), np.where(correct, 1, self.laws.practice_from_wrong)[:, None]
        self.practice[at], self.warmth[at] = (left + taught for left in self._faded(who, concepts))
        age = (self.clock[who, None] - self.practised_at[at]) * (self.practised_at[at] > 0)
        self.durability[at] += self.laws.consolidation * taught * age / (age + DAY / 2)
        self.practised_at[at] = self.clock[who, None]
        if self.met_template.size:
            self.met_template[who, self.bank.template[question]] = True
        clicks = self.rng.random(concepts.shape) < self.laws.insight
        self.insight[at] = np.maximum(self.insight[at], INSIGHT_GAIN * clicks)

    def _remember(
        self, who: np.ndarray, question: np.ndarray, correct: np.ndarray, retention: np.ndarray
    ) -> None:
        first = self._first_stability(who, question)
        before = np.maximum(self.stability[who, question], first)
        strengthened = before * (1.1 + self.laws.spacing_gain * (1 - retention))
        # The answer is shown after a mistake too, so even that leaves a memory.
        lapsed = 1.1 * first * (before / first) ** self.laws.lapse
        self.stability[who, question] = np.where(correct, strengthened, lapsed).clip(max=1e10)
        self.seen_at[who, question] = self.clock[who]
