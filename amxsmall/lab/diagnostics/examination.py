"""Every check that applies to a model, and for each of the others, why it does not."""

from amxsmall.lab.diagnostics.ablations import ablate
from amxsmall.lab.diagnostics.branches import check_branches
from amxsmall.lab.diagnostics.expert_use import check_block_length, check_expert_use
from amxsmall.lab.diagnostics.expert_worth import ABLATIONS, judge_ablation
from amxsmall.lab.diagnostics.finding import Finding
from amxsmall.lab.diagnostics.free_running import check_free_running
from amxsmall.lab.diagnostics.gains import check_gains
from amxsmall.lab.diagnostics.sample import Sample
from amxsmall.lab.diagnostics.vocabulary import check_vocabulary
from amxsmall.model.language import LanguageModel
from amxsmall.model.network import Network

_NO_EXPERTS = Finding("skipped", "The model has no experts.")
_NO_LANGUAGE = Finding("skipped", "They take a language model, and this one does not predict the next token.")


def examine(sample: Sample, language: LanguageModel | None) -> dict[str, Finding]:
    """`language` is the sample's model, if that is a language model. The names are the same for any model."""
    config, weights, batches = sample.model.config, sample.model.weights, list(sample.batches())
    network = Network.for_inference(config, weights, "fp32")
    found = {"gains": check_gains(config, weights), "branches": check_branches(network, batches)}

    found["block_length"] = check_block_length(network, batches) if config.experts else _NO_EXPERTS
    found["expert_use"] = check_expert_use(network, batches) if config.experts else _NO_EXPERTS
    if config.experts and language:
        found |= {name: judge_ablation(name, x) for name, x in ablate(config, weights, batches).items()}
    else:
        found |= dict.fromkeys(ABLATIONS, _NO_LANGUAGE if config.experts else _NO_EXPERTS)

    if language is None:
        return found | dict.fromkeys(["vocabulary", "free_running"], _NO_LANGUAGE)
    return found | {
        "vocabulary": check_vocabulary(language, network, batches),
        "free_running": check_free_running(language, network, sample.documents),
    }
