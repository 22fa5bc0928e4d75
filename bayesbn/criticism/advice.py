"""What a failed check means, and the way out that suits the node's family."""

from bayesbn.model.regression import Regression

_CUT = "cut it into levels and declare it ordinal"


def explain(node: Regression, kind: str, parents: list[str], size: float) -> tuple[str, str]:
    """Give the finding and the advice of a check about some parents, with a misfit of some size."""
    about = " and ".join(map(repr, parents))
    match kind:
        case "spread":
            return _spread(node, parents[0])
        case "proportional odds":
            return (
                f"The effect of {about} differs between the levels, so odds are not proportional.",
                "Use Node(family='nominal').",
            )
        case "interaction":
            return (
                f"{about} interact.",
                f"Use Node(interactions=2), or add {':'.join(parents)!r} to Node(terms=...).",
            )
        case "curvature":
            return f"The effect of {about} is curved.", f"Transform that parent, or {_CUT}."
        case "groups":
            return f"The groups of {node.schema.network.group!r} differ.", "Use pooling='partial'."
    return _shape_finding(node, kind, size), _shape_advice(node, kind, size)


def _spread(node: Regression, parent: str) -> tuple[str, str]:
    response = node.response
    names = " or ".join(map(repr, response.aux_names))
    what = "residual spread" if response.scaled else f"parameter {names}"
    if node.schema.sizes[node.schema.node(parent)]:
        cure = "Use Node(variance='by_parents')."
    elif response.located:
        cure = "Transform the column (a logarithm often helps)."
    else:
        cure = "Use another family, or cut that parent into levels for Node(variance='by_parents')."
    return f"The {what} changes with {parent!r}.", cure


def _shape_finding(node: Regression, kind: str, size: float) -> str:
    found = {
        "dispersion": f"are {'over' if size > 1 else 'under'}dispersed (variance {size:.2f})",
        "two humps": f"have two humps or more, with a valley {size:.0%} deep",
        "skew": f"are skewed (skewness {size:.1f})",
        "tails": f"have {'heavy' if size > 0 else 'light'} tails (excess kurtosis {size:.1f})",
    }[kind]
    if node.response.linear:
        return f"The residuals {found}."
    return f"Under the family {node.response.family.name!r}, the quantile residuals {found}."


def _shape_advice(node: Regression, kind: str, size: float) -> str:
    response = node.response
    mixture = "give it a latent parent" + " and Node(variance='by_parents')" * response.scaled
    match kind:
        case "dispersion" if size > 1:
            example = (
                ", such as a negative binomial or one with extra zeros" * response.family.counts
            )
            return f"Add the parent that is left out, {mixture}, or use a wider Family{example}."
        case "dispersion":
            return f"Use a narrower Family, or {_CUT}."
        case "two humps":
            return f"Add the parent that separates them, {mixture}, or {_CUT}."
        case "skew" if response.located:
            transform = "logarithm" if size > 0 else "power above 1"
            # Very heavy tails look skewed by chance.
            heavy = " If values lie far out on both sides, use Node(family='student_t')."
            cure = f"Transform the column (a {transform} often helps), or {_CUT}."
            return cure + heavy * response.linear
        case "tails" if size > 0:
            cure = "Node(family='student_t')" if response.linear else "a Family with heavier tails"
            return f"Look for mistaken values. If there are none, use {cure}."
        case "tails" if response.located and not response.linear:
            return f"Use Node(family='gaussian'). If the tails stay light, {_CUT}, or {mixture}."
        case "tails" if response.located:
            return f"The column may be bounded or mix two kinds of row: {_CUT}, or {mixture}."
    return f"Use another Family, {mixture}, or {_CUT}."
