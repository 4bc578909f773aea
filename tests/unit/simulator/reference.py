"""A plain, slow model of the same rules, which shares no code with the engine."""

import math
from fractions import Fraction

RESOURCES = ("cpu", "memory", "storage", "bandwidth", "gpus", "pods")


class Reference:
    def __init__(self, scenario):
        self.nodes, self.policy, work = scenario.nodes, scenario.policy, scenario.workload
        self.sides = scenario.sides()
        self.jobs = [dict(zip(work.jobs.dtype.names, j, strict=True)) for j in work.jobs.tolist()]
        for index, job in enumerate(self.jobs):
            parents = {parent for parent, child in work.dependencies.tolist() if child == index}
            job |= {"index": index, "need": work.needs[index].tolist(), "parents": parents}
        self.running, self.now, self.turn, self.started = [], 0, 0, {}

    def run(self):
        """For each job that starts: when, and how many tasks on which nodes."""
        done, unready, tried, batch = set(), list(self.jobs), [], []
        while True:
            times = [run["end"] for run in self.running]
            times += [job["submit"] for job in unready if job["parents"] <= done]
            if not times:
                return self.started
            self.now = max(self.now, min(times))
            ended = [run["job"] for run in self.running if run["end"] <= self.now]
            self.running = [run for run in self.running if run["end"] > self.now]
            done |= {job["index"] for job in ended}
            ready = [j for j in unready if j["submit"] <= self.now and j["parents"] <= done]
            unready = [job for job in unready if job not in ready]
            batch += [job for job in ready if job["side"] and self.spread(job, [])]
            shortest = self.policy.batch == "sjf"
            batch.sort(key=lambda job: (job["estimate"] * shortest, job["index"]))
            if any(job["side"] for job in ended + ready):
                self.schedule_batch(batch)
            batch = [job for job in batch if job["index"] not in self.started]
            pods = tried + [job for job in ready if not job["side"]]
            tried = sorted((pod for pod in pods if not self.place(pod)), key=lambda j: j["index"])

    def free(self, node, runs):
        left = [getattr(self.nodes[node], name) for name in RESOURCES]
        for run in runs:
            for resource, amount in enumerate(run["job"]["need"]):
                left[resource] -= amount * run["on"].get(node, 0)
        return left

    def spread(self, job, *moments):
        """First fit, beside each of these sets of runs."""
        on, wanted = {}, job["tasks"]
        for node in (node for node, side in enumerate(self.sides) if side == job["side"]):
            tasks = min(wanted, job["per_node"])
            for runs in moments:
                pairs = zip(self.free(node, runs), job["need"], strict=True)
                tasks = min([tasks, *(int(free // need) for free, need in pairs if need)])
            if tasks > 0:
                on[node], wanted = tasks, wanted - tasks
        return None if wanted else on

    def planned(self, job, on):
        speed = min(self.nodes[node].speed for node in on)
        end, limit = (self.now + job[name] / speed for name in ("duration", "estimate"))
        return {"job": job, "on": on, "start": self.now, "end": end, "limit": limit}

    def start(self, job, on):
        self.running.append(self.planned(job, on))
        self.started[job["index"]] = (self.now, on)

    def schedule_batch(self, queue):
        queue = list(queue)
        while queue and (on := self.spread(queue[0], self.running)):
            self.start(queue.pop(0), on)
        if queue and self.policy.batch == "easy":
            self.easy(queue[0], queue[1:])
        elif self.policy.batch == "conservative":
            self.conservative(queue)

    def easy(self, head, others):
        def at(time, runs):
            return [run for run in runs if run["limit"] > time]

        limits = sorted(run["limit"] for run in self.running)
        reservation = next(time for time in limits if self.spread(head, at(time, self.running)))
        for job in others:
            on = self.spread(job, self.running)
            if on and self.spread(head, at(reservation, [*self.running, self.planned(job, on)])):
                self.start(job, on)

    def conservative(self, queue):
        instant, slowest = 2**-10, min(node.speed for node in self.nodes)
        plan = [run | {"limit": max(run["limit"], self.now + instant)} for run in self.running]
        plan = [run for run in plan if run["job"]["side"]]
        for job in queue:
            length = max(job["estimate"] / slowest, instant)
            edges = sorted({self.now, *(run["limit"] for run in plan)})
            for begin in edges:
                within = [time for time in edges if begin <= time < begin + length]
                moments = [[r for r in plan if r["start"] <= t < r["limit"]] for t in within]
                if on := self.spread(job, *moments):
                    plan.append({"job": job, "on": on, "start": begin, "limit": begin + length})
                    if begin == self.now:
                        self.start(job, on)
                    break

    def place(self, pod):
        ours = [node for node, side in enumerate(self.sides) if side == 0]
        left = {
            node: self.free(node, [*self.running, {"job": pod, "on": {node: 1}}]) for node in ours
        }
        if fitting := [node for node in ours if min(left[node]) >= 0]:
            node = max(fitting, key=lambda node: self.score(pod, node, left[node]))
            self.start(pod, {node: 1})
            self.turn = node + 1
        return bool(fitting)

    def score(self, pod, index, left):
        node, need = self.nodes[index], pod["need"]
        here = [run["job"] for run in self.running if index in run["on"]]
        cpu, memory = Fraction(left[0]) / node.cpu, Fraction(left[1]) / node.memory
        match self.policy.pods:
            case "round-robin":
                return -((index - self.turn) % len(self.nodes))
            case "most-available":
                return sum(left[r] ** 2 for r in range(4) if need[r])
            case "best-fit":
                second = 4 if any(other.gpus for other in self.nodes) else 1
                most = [max(getattr(other, name) for other in self.nodes) for name in RESOURCES]
                return math.floor(100 - sum(50 * Fraction(left[r]) / most[r] for r in (0, second)))
            case "energy":
                added = need[0] / node.cpu * (node.busy_watts - node.idle_watts)
                return (
                    -(added + need[4] * node.gpu_watts + node.idle_watts * (not here)) / node.speed
                )
            case "cost":
                part = max(need[0] / node.cpu, need[1] / node.memory, need[4] / max(node.gpus, 1))
                return -node.price * part / node.speed
        cpu_left = left[0] - 100 * sum(not job["need"][0] for job in [*here, pod])
        memory_left = left[1] - 200 * sum(not job["need"][1] for job in [*here, pod])
        least = max(cpu_left, 0) * 100 // node.cpu + max(memory_left, 0) * 100 // node.memory
        return least // 2 + bool(need[0] or need[1]) * math.floor(100 - 50 * abs(cpu - memory))
