"""The laws of a simulated school: how its students learn and forget, and how it sets questions."""

from dataclasses import dataclass

import numpy as np

MINUTE, HOUR, DAY = 60.0, 3600.0, 86_400.0


@dataclass(frozen=True)
class Laws:
    """The defaults are a typical school. Effects and spreads are on the logit scale, and times in seconds."""

    # Questions
    easiness: float = 0.0
    concept_spread: float = 0.0
    question_spread: float = 1.0
    discrimination_spread: float = 0.0
    extra_concepts: float = 0.0  # the chance of a second concept, and then of each further one
    guess: float = 0.08
    open_share: float = 0.0  # of the questions, which cannot be guessed
    slip: float = 0.04
    template_size: int = 1  # this many questions of a concept are variants of one template
    template_spread: float = 0.0  # of the easiness, from template to template

    # Students
    ability_spread: float = 1.0
    talent_spread: float = 0.8  # of one student's ability from concept to concept
    knack_spread: float = 0.0  # and from question to question
    template_knack_spread: float = 0.0  # and from template to template
    drift_half_life: float = 0.0  # how long a break takes to change half of a student's talent; 0 for never

    # Learning and forgetting a concept
    practice_gain: float = 0.5  # for each unit of log(1 + practice)
    gain_spread: float = 0.0  # of that gain's logarithm, from concept to concept
    practice_from_wrong: float = 1.0  # what a wrong answer teaches, as a share of a right one
    insight: float = 0.0  # the chance that one answer makes a concept click
    practice_half_life: float = 30 * DAY
    warm_up_gain: float = 0.0  # a further gain from recent practice, which soon fades
    warm_up_half_life: float = HOUR
    consolidation: float = 0.0  # how much longer practice lasts for each further day on which there is some
    rust: float = 0.0  # the loss on a neglected concept, for each unit of log(1 + months)
    study: float = 0.0  # the gain on a concept from lessons in the days after it was last practised
    template_gain: float = 0.0  # from having met another variant of the template

    # Remembering the answer to one question
    recall: float = 0.0  # the chance that an answer that has just been seen is recalled
    first_stability: float = HOUR  # how long a new memory lasts
    spacing_gain: float = 4.0  # how much longer it lasts after a success that took effort
    lapse: float = 0.5  # the share of its gained stability that survives a wrong answer
    forgetting_power: float = 0.5
    # A new question is "asked" cold, was "studied" a little earlier, or is "copied" from its shown answer.
    first_meeting: str = "asked"
    retry_gain: float = 0.0  # on an immediate retry: a hint helps, and frustration harms
    retry_spread: float = 0.0  # of that gain, from question to question

    # Attention
    mood_spread: float = 0.0
    mood_persistence: float = 0.9
    run_spread: float = 0.0  # of ability from one run of questions on a concept to the next
    fatigue: float = 0.0  # the loss for each unit of log(1 + answers in this sitting)
    switching_off: float = 0.0  # the chance of starting to guess quickly, for a few answers

    # Which question comes next
    order: str = "random"  # or "course" (concepts and questions in turn), "test" (one order) or "review"
    run_length: float = 4.0  # the mean number of questions in a row on one concept
    streak_to_move_on: int = 0  # mastery learning: this many right in a row end a run; 0 for no such rule
    retry: float = 0.0  # the chance that a wrong answer is followed by the same question
    drill: float = 0.0  # the chance that any answer is followed by the same question
    choices: int = 1  # of this many questions drawn at random, the one that best suits the student is set
    popularity_skew: float = 0.0  # how much more often a concept's first questions are set
    scheduler_insight: float = 1.0  # how far a review's timing follows the student's true memory
    review_below: float = 0.8  # under "review", a question is due once its recall has fallen to this

    # The clock
    answer_seconds: float = 23.0
    answer_spread: float = 0.5
    fluency: float = 0.0  # how much quicker a likely answer comes
    wrong_slowdown: float = 0.0
    sitting_length: float = 20.0  # the mean number of answers between breaks
    break_seconds: float = 12 * HOUR
    break_spread: float = 0.6
    absence: float = 0.0  # the chance that a break lasts for weeks, months or years

    # What the log records
    missing_columns: tuple[str, ...] = ()
    ids_by_template: bool = False  # whether the variants of a template are numbered one after another
    credit_slope: float = 0.0  # how quickly partial credit rises with the margin of an answer; 0 for none
    pass_mark: float = 0.7

    @staticmethod
    def draw(rng: np.random.Generator) -> "Laws":
        """A school with laws of its own. The ranges are wide, to take in any real platform."""
        between = rng.uniform

        def scale(low: float, high: float) -> float:
            return float(np.exp(between(np.log(low), np.log(high))))

        def sometimes(chance: float, value: float) -> float:
            return value if rng.random() < chance else 0.0

        order = str(rng.choice(["random", "course", "test", "review"], p=[0.34, 0.24, 0.1, 0.32]))
        flashcards = order == "review"
        absent = {"timestamp": 0.35, "elapsed_ms": 0.5, str(rng.choice(["concept_id", "question_id"])): 0.12}
        return Laws(
            easiness=between(-2.5, 1.0) if flashcards else between(-1.0, 1.4),
            concept_spread=between(0.1, 0.9),
            question_spread=between(0.2, 1.3),
            discrimination_spread=between(0, 0.4),
            extra_concepts=sometimes(0.35, between(0.1, 0.6)),
            guess=sometimes(0.55, between(0, 0.35)),
            open_share=sometimes(0.5, between(0, 0.9)),
            slip=between(0, 0.06) + sometimes(0.25, between(0, 0.12)),
            template_size=int(scale(2, 50)),
            template_spread=sometimes(0.7, between(0, 1)),
            ability_spread=between(0.3, 1.1),
            template_knack_spread=sometimes(0.6, between(0, 1)),
            drift_half_life=scale(30 * DAY, 1000 * DAY),
            talent_spread=scale(0.1, 1.1),
            knack_spread=sometimes(0.7, between(0, 1.2)),
            gain_spread=between(0, 0.8),
            practice_gain=scale(0.02, 0.6),
            practice_from_wrong=between(0.2, 1.2),
            insight=sometimes(0.5, scale(0.005, 0.2)),
            practice_half_life=scale(DAY, 200 * DAY),
            consolidation=between(0.3, 3),
            rust=sometimes(0.8, between(0, 0.45)),
            study=0.0 if flashcards else sometimes(0.5, between(0, 1)),
            template_gain=sometimes(0.5, between(0, 0.7)),
            warm_up_gain=sometimes(0.4, between(0, 0.7)),
            warm_up_half_life=scale(2 * MINUTE, 6 * HOUR),
            recall=between(0.8, 1) if flashcards else sometimes(0.6, between(0.1, 0.9)),
            first_stability=scale(10, 4 * DAY),
            spacing_gain=scale(1, 20),
            lapse=between(0.1, 0.9),
            forgetting_power=scale(0.12, 0.8),
            first_meeting=str(rng.choice(["asked", "studied", "copied"])) if flashcards else "asked",
            retry_gain=between(-1.5, 1.5),
            retry_spread=between(0, 1.2),
            mood_spread=between(0, 0.7),
            mood_persistence=1 - scale(0.01, 0.3),
            run_spread=0.0 if flashcards else sometimes(0.6, between(0, 1.3)),
            fatigue=sometimes(0.4, between(0, 0.3)),
            switching_off=sometimes(0.3, scale(0.002, 0.03)),
            order=order,
            run_length=scale(1, 20),
            streak_to_move_on=int(sometimes(0.35, int(rng.integers(2, 6)))),
            retry=sometimes(0.3, min(between(0.1, 1.3), 0.97)),
            drill=sometimes(0.15, between(0.1, 0.93)),
            choices=1 + int(sometimes(0.3, scale(1, 8))),
            popularity_skew=sometimes(0.5, between(0, 2)),
            scheduler_insight=between(0, 1),
            review_below=between(0.6, 0.95),
            answer_seconds=scale(1.5, 15) if flashcards else scale(6, 80),
            answer_spread=between(0.3, 0.8),
            fluency=between(0, 0.3),
            wrong_slowdown=between(-0.2, 0.7),
            sitting_length=sometimes(0.15, scale(1, 10)) or (scale(15, 250) if flashcards else scale(5, 120)),
            break_seconds=scale(6 * HOUR, 7 * DAY),
            break_spread=between(0.3, 1.8),
            absence=sometimes(0.5, scale(0.01, 0.4)),
            ids_by_template=rng.random() < 0.55,
            credit_slope=sometimes(0.15, scale(0.2, 1.2)),
            pass_mark=between(0.5, 0.9),
            missing_columns=tuple(column for column, chance in absent.items() if rng.random() < chance),
        )
