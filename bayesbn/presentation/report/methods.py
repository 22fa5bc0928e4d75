"""A description of the analysis that can go into a paper as it stands."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from bayesbn.comparison.ranking import Ranking
from bayesbn.data.table import Table
from bayesbn.display import counted
from bayesbn.fitting.fit import Fit
from bayesbn.presentation.report.parts import count_arcs
from bayesbn.presentation.report.privacy import has_rows
from bayesbn.presentation.report.wording import joined, percent
from bayesbn.spec.description import described

_REGRESSIONS = {
    "nominal": "multinomial logistic",
    "ordinal": "proportional-odds logistic",
    "gaussian": "Gaussian linear",
    "student_t": "Student-t",
    "poisson": "Poisson",
    "weibull": "Weibull",
    "beta_binomial": "beta-binomial",
}
_PRIORS = {
    "intercept": "intercepts",
    "effects": "effects of categories",
    "effect_sd": "the standard deviation of shrunk effects",
    "interaction_sd": "the standard deviation of interactions",
    "smooth_sd": "the scale of splines",
    "steps": "the steps of monotonic effects",
    "gaps": "the gaps between cutpoints",
    "sigma": "residual scales",
    "alpha": "dispersions",
    "phi": "precisions",
    "shape": "shapes",
    "nu": "degrees of freedom",
    "zeros": "the log-odds of extra zeros",
    "spread": "slopes of scale parameters",
    "group_sd": "the standard deviation of group effects",
    "deviation_sd": "the standard deviation of other parameters across groups",
    "between": "between-group terms",
    "correlation": "correlations of group effects",
    "autocorrelation": "autocorrelations",
    "spatial_share": "the spatial share of variance",
    "slopes": "slopes",
    "interactions": "interactions",
}
_VARYING = {
    "intercept": "intercepts",
    "slopes": "intercepts and main effects",
    "correlated": "intercepts and main effects, with their correlations,",
    "all": "all parameters",
}
_STANDARD = "continuous, with a residual variance of 1"
_EFFECTS = (
    "Effects were estimated by standardisation (the g-formula) over the rows, taking the graph as "
    "causal."
)
_CRITERIA = {
    "loo": "Pareto-smoothed importance-sampling leave-one-out cross-validation",
    "waic": "the widely applicable information criterion (WAIC)",
    "kfold": "K-fold cross-validation",
    "logo": "leave-one-group-out cross-validation",
}


def methods(
    fits: Mapping[str, Fit], comparison: Ranking | None, ci_prob: float, causal: bool
) -> dict[str, list[str]]:
    """Describe the first fit and any comparison, and list what its file does not record."""
    fit = next(iter(fits.values()))
    text = [
        *([_comparison(comparison)] if comparison and len(fits) > 1 else []),
        *_model(fit),
        *_pooling(fit),
        _priors(fit),
        *_missing(fit),
        _sampler(fit),
        _convergence(fit),
        *_summaries(fit, ci_prob),
        *[_EFFECTS] * causal,
        _software(fit),
    ]
    recorded = {"the seed": "random_seed", "the versions of the software": "versions"}
    unknown = [words for words, key in recorded.items() if key not in fit.settings]
    return {"text": text, "unknown": unknown}


def _sorted_by[K](pairs: Iterable[tuple[K, str]]) -> dict[K, list[str]]:
    """Gather the names that have each key."""
    found: dict[K, list[str]] = {}
    for key, name in pairs:
        found.setdefault(key, []).append(name)
    return found


def _all(names: Iterable[object]) -> str:
    return joined(names := list(names), len(names))


def _modelled(fit: Fit) -> list[str]:
    return [name for name in fit.network.names if name not in fit.network.given]


def _comparison(comparison: Ranking) -> str:
    target = "" if comparison.target is None else f" for {comparison.target}"
    return (
        f"We compared {len(comparison.fits)} Bayesian networks by their expected log predictive "
        f"density{target}, estimated by {_CRITERIA[comparison.criterion]}, and describe the one "
        "that scored highest."
    )


def _model(fit: Fit) -> Iterator[str]:
    network, resolved = fit.network, fit.schema.resolved
    sizes = {
        "variable": len(network.names),
        "arc": count_arcs(network),
        "lagged arc": len(network.lags),
    }
    size = _all(counted(count, noun) for noun, count in sizes.items() if count)
    rows = f" to {counted(_passed(fit).n_rows, 'row')}" if has_rows(fit) else ""
    yield f"We fitted a Bayesian network of {size}{rows}."
    yield f"The graph was {'learned from data and then ' * network.learned}taken as known."
    kinds = _sorted_by((_regression(fit, name), name) for name in _modelled(fit))
    each = "; ".join(f"{kind} for {_all(names)}" for kind, names in kinds.items())
    yield f"Each modelled variable had a regression on its parents: {each}."
    settings = {name: resolved.settings(name) for name in _modelled(fit)}
    for kind, words in (("smooth", "Penalised splines"), ("monotonic", "Monotonic effects")):
        shaped = [f"{p} on {n}" for n, own in settings.items() for p in getattr(own, kind) or ()]
        if shaped:
            yield f"{words} described the effect{'s' * (len(shaped) > 1)} of {_all(shaped)}."
    features = {
        "Interactions between parents were included for {}.": (
            name for name in settings if any(len(term) > 1 for term in resolved.terms(name))
        ),
        "The scale or shape of the distribution depended on parents for {}.": (
            name
            for name, own in settings.items()
            if own.spread or (own.variance == "by_parents" and _has_strata(fit, name))
        ),
        "We conditioned on {} without modelling them.": (
            name for name in network.given if not network.role(name)
        ),
        "The gaps in {} had a regression on the other covariates, for imputation alone.": (
            v.name
            for v in fit.schema.variables
            if v.given and v.modelled and v.name in network.names
        ),
        "The latent variables were {}.": (
            f"{name} ({counted(len(states), 'state') if states else _STANDARD})"
            for name, states in network.latent.items()
        ),
        "Regressions were shared between {}.": (
            f"{tied} and {source}" for tied, source in network.ties.items()
        ),
    }
    for sentence, names in features.items():
        if listed := list(names):
            words = sentence.replace("variables were", "variable was").replace(" them.", " it.")
            yield (sentence if len(listed) > 1 else words).format(_all(listed))
    if () in network.latent.values():
        yield "A continuous latent variable's sign was set by keeping one loading positive."
    if any(network.latent.values()):
        yield "Latent states were summed out of the likelihood."
    if network.lags:
        count = counted(fit.tallied.sequence[-1] + 1, "sequence") if has_rows(fit) else "sequences"
        yield f"The rows formed {count}{f', ordered by {network.time}' * bool(network.time)}."
        yield "A step too early in its sequence for a lag had a separate regression without it."


def _has_strata(fit: Fit, name: str) -> bool:
    return bool(fit.joint.structure.discrete[fit.schema.node(name)])


def _regression(fit: Fit, name: str) -> str:
    variable, node = fit.schema.variables[fit.schema.node(name)], fit.schema.resolved.settings(name)
    family = variable.family
    kind = _REGRESSIONS.get(family.base.name, family.base.name.replace("_", " "))
    if "zeros" in family.parameters:
        kind = f"{'hurdle' if family.hurdle else 'zero-inflated'} {kind}"
    sides = {"exposure": "exposure {}", "trials": "trials {}", "event": "right-censored by {}"}
    details = [f"{family.link} link"] * (not family.finite and family.link != "identity")
    details += [own.format(getattr(node, key)) for key, own in sides.items() if getattr(node, key)]
    details += [f"one value for each {variable.level}"] * bool(variable.level)
    kind = "logistic" if len(variable.states) == 2 else kind
    return kind + f" ({', '.join(details)})" * bool(details)


def _pooling(fit: Fit) -> Iterator[str]:
    settings = {name: fit.schema.resolved.settings(name) for name in _modelled(fit)}
    pairs = []
    for own in fit.schema.groupings:
        kind = fit.network.groups[own.column].kind
        levels = f"the {len(own) + own.withheld[0]:,} levels of {own.column}"
        ways = _sorted_by(
            (_varying(fit, name, own.column), name)
            for name, node in settings.items()
            if own.column in node.groups
        )
        for varying, names in ways.items():
            which = "every regression" if len(names) == len(settings) > 1 else _all(names)
            pairs.append(((varying, which), levels + f" ({kind})" * bool(kind)))
    for (varying, which), columns in _sorted_by(pairs).items():
        groups = " and between ".join(columns)
        if not varying:
            yield f"For {which}, each of {groups} had its own parameters, with no pooling."
            continue
        yield f"For {which}, {_VARYING[varying]} varied between {groups}, with partial pooling."
    if any(own.n_between for node in fit.regressions for own in node.hierarchies):
        yield "The groups' means of the parents entered as between-group (Mundlak) terms."


def _varying(fit: Fit, name: str, column: str) -> str:
    """Give what a node pools across a column's levels, as a key of `_VARYING`, or else nothing."""
    resolved = fit.schema.resolved
    if (node := resolved.settings(name)).pooling != "partial":
        return ""
    kind = dict(node.groups)[column]
    return kind if kind == "all" or any(resolved.terms(name)) else "intercept"


def _priors(fit: Fit) -> str:
    declared, slots = fit.schema.declared, dict[str, list[tuple[str, str]]]()
    for name in described(declared):
        for slot, prior in declared.priors_used(name).items():
            words = _PRIORS.get(slot, f"the parameter {slot}")
            slots.setdefault(words, []).append((str(prior), name))
        for term, prior in declared.settings(name).priors.terms.items():
            slots[f"the term {term} of {name}"] = [(str(prior), name)]
    shared, mixed = [], []
    for words, pairs in slots.items():
        (usual, _), *others = sorted(_sorted_by(pairs).items(), key=lambda pair: -len(pair[1]))
        exceptions = ", and ".join(f"{prior} for those of {_all(own)}" for prior, own in others)
        if others:
            mixed.append(f"{usual} for {words}, but {exceptions}")
        else:
            shared.append((usual, words))
    clauses = [*mixed, *(f"{prior} for {_all(own)}" for prior, own in _sorted_by(shared).items())]
    return f"With numeric variables standardised, the priors were {'; '.join(clauses)}."


def _passed(fit: Fit) -> Table:
    return fit.tallied.take(fit.tallied.passed)


def _missing(fit: Fit) -> Iterator[str]:
    handled = "assumed missing at random and integrated out within the model; no row was dropped."
    if not has_rows(fit):
        yield f"Any missing values were {handled}"
        return
    table = _passed(fit)
    observed = [node for node in fit.schema.written if not fit.schema.variables[node].latent]
    if count := int(table.tally @ np.isnan(table.values[:, observed]).any(axis=1)):
        rows = f"{counted(count, 'row')} ({count / table.n_rows:.1%})"
        yield f"Missing values, in {rows}, were {handled}"
    else:
        yield "No value was missing."


def _sampler(fit: Fit) -> str:
    settings = fit.settings
    run = f"{counted(settings['chains'], 'chain')} of {counted(settings['draws'], 'draw')}"
    if not fit.repeatable:
        return f"The posterior was sampled with PyMC, in {run}."
    program = "nutpie, through PyMC" if settings.get("engine") == "pymc" else "nutpie"
    thinned = f", keeping one draw in {settings['thin']}" * (settings["thin"] > 1)
    seed = settings.get("random_seed")
    return (
        f"We sampled the posterior with the No-U-Turn sampler ({program}), in {run} after "
        f"{settings['tune']:,} tuning steps{thinned}, with a target acceptance rate of "
        f"{settings['target_accept']:g}{f' and the random seed {seed}' * (seed is not None)}."
    )


def _convergence(fit: Fit) -> str:
    verdict = fit.verdict
    divergences = counted(verdict.divergences, "divergent transition").removeprefix("0 ")
    found = (
        f"he largest R-hat was {verdict.r_hat:.3f}, the smallest effective sample size was "
        f"{verdict.ess:,.0f}, and there {'was' if verdict.divergences == 1 else 'were'} "
        f"{'no ' * (not verdict.divergences)}{divergences}."
    )
    return f"T{found}" if verdict.ok else f"The fit did not pass its convergence checks: t{found}"


def _summaries(fit: Fit, ci_prob: float) -> Iterator[str]:
    yield f"We report posterior means with {percent(ci_prob)} equal-tailed credible intervals."
    if has_rows(fit) and (fit.network.arcs or fit.network.lags):
        yield (
            "Each arc is summarised by an average predictive comparison: the change in the child's "
            "mean or probabilities between two values of the parent, averaged over the rows with "
            "the other parents as they were. A Bayesian bootstrap allowed for the sampling of rows."
        )


def _software(fit: Fit) -> str:
    versions = dict(fit.settings.get("versions", {}))
    own = f"bayesbn {versions.pop('bayesbn', '')}".strip()
    others = f", with {_all(f'{name} {version}' for name, version in versions.items())}"
    return f"The model was fitted with {own}{others * bool(versions)}."
