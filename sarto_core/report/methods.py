"""The paragraph that says what was run, for the methods section of a paper."""

from pathlib import Path

from sarto_core.config.defences import DpSgd
from sarto_core.data.inputs import TableInputs
from sarto_core.evaluation.validation import MEASURES
from sarto_core.names import name_some
from sarto_core.report.facts import Facts
from sarto_core.report.page import Section, note, paragraph
from sarto_core.runs.folder import rounds_played
from sarto_core.tasks import task_of
from sarto_core.user_functions import is_function


def methods(facts: Facts) -> Section | None:
    """State the data, the model, what left the clients, and how the model was tested."""
    if facts.client or facts.results.get("models") is False:
        return None
    sentences = [*_data(facts), *_model(facts), _sharing(facts), *_testing(facts)]
    version = facts.results.get("version")
    sentences.append(f"The software was sarto {version}, with seed {facts.config.seed}.")
    remark = "Only you can add where the rows came from, who was eligible, and why these columns."
    return Section(
        "methods", "Methods", paragraph(" ".join(filter(None, sentences))) + note(remark)
    )


def _data(facts: Facts) -> list[str]:
    schema, clients = facts.schema, facts.results["clients"].values()
    sizes = [sum(client["rows"].values()) for client in clients]
    each = f" ({min(sizes):,} to {max(sizes):,} each)" * (min(sizes) < max(sizes))
    text = f"The data were {sum(sizes):,} rows of {_counted(len(sizes), 'client')}{each}."
    if (
        not (target := schema.target)
        or not isinstance(schema.inputs, TableInputs)
        or schema.per_client
    ):
        return [text]
    outcome = name_some(target.labels, 20) or target.column
    if target.event:
        outcome = f"the time {target.column} to the event {target.event}"
    if target.exposure:
        outcome += f" over the exposure {target.exposure}"
    features = schema.inputs.features
    gaps = any(getattr(feature, "flag_missing", False) for feature in features.values())
    return [
        text,
        f"The outcome was {outcome}, and rows without it were left out.",
        f"The predictors were {name_some(features, 40)}.",
        "A missing number was replaced by the mean and marked by an indicator." * gaps,
    ]


def _model(facts: Facts) -> list[str]:
    config, parts = facts.config, facts.algorithm.parts if facts.algorithm else []
    if not parts:
        name = Path(config.algorithm.name).stem
        is_network = facts.algorithm and facts.algorithm.trains_networks
        text = (
            f"Models were trained by {name} for {_counted(rounds_played(facts.results), 'round')}"
        )
        text += f", as {config.model.name} networks under {config.train.optimizer}" * bool(
            is_network
        )
        return [
            f"{text}.",
            f"The loss was {Path(config.train.loss).name}." if config.train.loss else "",
        ]
    family = task_of(facts.schema).family()
    stratified = " stratified by client, with Efron's method for ties" * (not family.rowwise)
    names = {
        "glm": f"a {family.model} regression{stratified}",
        "trees": "gradient-boosted trees",
        "forest": ""
        if facts.schema.left_out
        else "a forest of extremely randomised trees at each client",
    }
    *first, last = filter(None, (names[part] for part in parts))
    text = f"The model was {last}."
    if first:
        text = f"The model was a blend, weighted on held-out rows, of {', of '.join(first)} and of {last}."
    if config.algorithm.formula:
        text += f" Its terms were {config.algorithm.formula}."
    return [text, *(_shrinkage(facts) if "glm" in parts else ())]


def _shrinkage(facts: Facts) -> list[str]:
    glm, settings = facts.details.get("glm", {}), facts.config.algorithm.settings
    if facts.config.private:
        return ["The regression was fitted by Newton steps on sums with noise."]
    penalty = "The regression had no penalty"
    if settings["penalty"]:
        how = ", chosen from the data" * (settings["penalty"] == "auto")
        penalty = (
            f"The regression had a ridge penalty of {glm['penalty']:.3g} on scaled predictors{how}"
        )
    varying = [kind for kind in ("intercept", "slope") if glm[f"{kind}_spread"]]
    effects = (
        f"random {'s and '.join(varying)}s for the clients" if varying else "no client effects"
    )
    return [
        f"{penalty}, and {effects}.",
        f"Its overdispersion was {glm['overdispersion']:.3g}." if "overdispersion" in glm else "",
        "It had not converged." * (not glm["converged"]),
    ]


def _sharing(facts: Facts) -> str:
    config = facts.config
    text = "The clients kept their rows"
    if config.engine.name != "deployment":
        text = "The federation was simulated on rows that one party held"
    text += ", and sums were masked by secure aggregation" * bool(facts.results.get("secure"))
    if isinstance(privacy := config.privacy, DpSgd):
        text += f", under differential privacy with a budget of ε = {privacy.epsilon:g}"
        text += f" at δ = {privacy.delta:g}"
    return f"{text}."


def _testing(facts: Facts) -> list[str]:
    schema, split, clients = facts.schema, facts.config.split, facts.results["clients"].values()
    tested = sum(client["rows"]["test"] for client in clients)
    if schema.left_out:
        unit = (
            "client"
            if len(schema.left_out) == schema.folds
            else f"of {schema.folds} groups of clients"
        )
        text = f"Each {unit} was left out in turn (internal–external cross-validation)."
    elif schema.cross_validated:
        text = (
            f"Performance was estimated by {schema.folds}-fold cross-validation within each client."
        )
    elif tested:
        how = "at random" if split.by == "random" else f"by {split.by}"
        text = f"Performance was estimated on {tested:,} test rows, held out {how} at each client."
    else:
        return ["No rows were held out for testing."]
    validation = facts.results.get("validation", {})
    labels = ", ".join(MEASURES[name].label.replace("Cal", "cal") for name in validation)
    return [
        text,
        "Each client's model was compared with one trained on its own rows."
        * facts.summary.compared,
        f"The metric was {Path(facts.config.metric).name}." * is_function(facts.config.metric),
        f"The clients' estimates ({labels}) were combined by random-effects meta-analysis, with Paule "
        "and Mandel's variance and modified Hartung–Knapp intervals." * bool(validation),
    ]


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
