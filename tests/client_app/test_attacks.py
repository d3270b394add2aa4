import pytest
import torch

from sarto_core.bundle import digest
from sarto_core.errors import RunError, UserError
from tests.toys import Toy, blobs, one_weight, quadratic, schema, small_net, value


def updates_under(attack):
    """What the hostile client and the honest ones of four send, from w = 0."""
    toy = Toy(
        {name: blobs(60, seed) for seed, name in enumerate("abcd")},
        small_net(),
        *("algorithm=fedavg", f"attack={attack}", "train.epochs=3"),
        encoding=schema(4, 3),
    )
    start, sent = torch.cat([t.flatten() for t in toy.shared.values()]), {}

    def watch(name, result, reply):
        sent[name] = torch.cat([t.flatten() for t in reply.tensors["shared"].values()]) - start

    toy.play(tamper=watch)
    return toy, sent


def test_each_attack_changes_only_the_attackers_update_as_defined():
    _, clean = updates_under("none")
    sent = {}
    for attack in ("sign_flip", "random_update", "label_poison", "replacement", "nan"):
        toy, updates = updates_under(attack)
        (attacking,) = toy.strategy.dispatcher.attackers
        sent[attack] = updates.pop(attacking)
        assert all(torch.equal(update, clean[name]) for name, update in updates.items())
    true = clean[attacking]
    torch.testing.assert_close(sent["sign_flip"], -true)
    torch.testing.assert_close(sent["replacement"], 4 * sent["label_poison"])
    assert sent["random_update"].norm() / true.norm() == pytest.approx(1, abs=0.25)
    assert abs(torch.cosine_similarity(sent["random_update"], true, dim=0)) < 0.4
    assert torch.cosine_similarity(sent["label_poison"], true, dim=0) < 0.7
    assert sent["nan"].isnan().all()
    assert list(toy.strategy.record.dropped) == [attacking]


@pytest.mark.parametrize(("attack", "forged"), [("ipm", -4), ("alie", 0.5)])
def test_colluders_build_on_the_honest_updates(attack, forged):
    def toy(optima):
        clients = {name: quadratic(a) for name, a in optima.items()}
        overrides = "algorithm=fedavg", "train.lr=1", f"attack={attack}", "attack.fraction=0.3"
        return Toy(clients, one_weight(), *overrides)

    (attacking,) = toy(dict.fromkeys("abc", 0)).strategy.dispatcher.attackers
    honest = iter((1, 3))  # mean 2, standard deviation 1
    played = toy({name: 50 if name == attacking else next(honest) for name in "abc"}).play()
    assert value(played.shared) == pytest.approx((4 + forged) / 3, abs=1e-5)


def test_an_attackers_personal_model_trains_on_its_true_labels():
    def personal(attack):
        clients = {name: blobs(30, seed) for seed, name in enumerate("abcd")}
        toy = Toy(
            clients, small_net(), "algorithm.lam=0", f"attack={attack}", encoding=schema(4, 3)
        )
        return [digest(toy.play().model_of(name)) for name in clients]

    assert personal("label_poison") == personal("none")


def test_a_wrecked_shared_model_ends_no_run():
    toy = Toy(
        {"a": quadratic(1), "b": quadratic(1)}, one_weight(), "algorithm=fedavg", "train.lr=0.5"
    ).play()
    toy.shared["1.weight"] = torch.full((1, 1), 1e30)
    toy.play(2)
    assert list(toy.strategy.record.declined) == ["a", "b"]


def test_a_rate_that_blows_up_slowly_is_still_blamed():
    toy = Toy({"a": quadratic(1)}, one_weight(), "algorithm=fedavg", "train.lr=3", "train.steps=4")
    with pytest.raises(RunError, match="Lower train.lr"):
        toy.play(20)


def test_a_fraction_that_gives_no_attacker_is_refused():
    with pytest.raises(UserError, match="makes 0 of the 2 clients hostile"):
        Toy({"a": quadratic(1), "b": quadratic(1)}, one_weight(), "attack=nan")
