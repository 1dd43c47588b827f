"""Complete a table of ratings in your own loop. Each step updates only the rows that it saw."""

import numpy as np

import fastopt

USERS, ITEMS, RANK, RATINGS, NOISE = 2000, 1000, 5, 200_000, 0.1
rng = np.random.default_rng(0)


def predict(tables: dict[str, np.ndarray], user: np.ndarray, item: np.ndarray) -> np.ndarray:
    return np.sum(tables["users"][user] * tables["items"][item], axis=1)


def random_tables(size: float) -> dict[str, np.ndarray]:
    return {
        "users": rng.normal(0, size, (USERS, RANK)),
        "items": rng.normal(0, size, (ITEMS, RANK)),
    }


def observe(truth: dict[str, np.ndarray], count: int) -> tuple[np.ndarray, ...]:
    user, item = rng.integers(USERS, size=count), rng.integers(ITEMS, size=count)
    return user, item, predict(truth, user, item) + rng.normal(0, NOISE, count)


truth, tables = random_tables(1.0), random_tables(0.1)
batches = fastopt.minibatches(observe(truth, RATINGS), batch_size=256, epochs=10, rng=0)
opt = fastopt.Optimizer(tables, "adam", lr=0.03, schedule="linear", maxiter=len(batches))
for user, item, rating in batches:
    error = (predict(tables, user, item) - rating)[:, None] / len(rating)
    opt.step(
        {
            "users": fastopt.Rows(user, error * tables["items"][item]),
            "items": fastopt.Rows(item, error * tables["users"][user]),
        }
    )

user, item, rating = observe(truth, 10_000)
print(f"noise in the ratings: {NOISE}")
print(f"error on new ratings: {np.sqrt(np.mean((predict(tables, user, item) - rating) ** 2)):.3f}")
