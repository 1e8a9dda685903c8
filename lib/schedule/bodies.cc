#include "schedule/bodies.h"

#include <algorithm>

#include "kiln/ir/ops/control.h"

namespace kiln {
namespace {

template <class Visit>
void ForEachBuffer(Plan& plan, const Visit& visit) {
  std::ranges::for_each(plan.inputs, visit);
  std::ranges::for_each(plan.outputs, visit);
  for (Carried& one : plan.state) visit(one.home), visit(one.current), visit(one.next);
  for (Step& step : plan.steps) {
    std::ranges::for_each(step.inputs, visit);
    std::ranges::for_each(step.outputs, visit);
    visit(step.scratch);
    if (step.control) step.control->ForEachBuffer(visit);
  }
}

// An input that the body does not read is not worth copying.
void AddEntry(const Graph& body, size_t input, Control::Copy copy, Control& control) {
  if (!body.inputs()[input]->result()->uses().empty()) control.enter.push_back(copy);
}

Control ControlOfBranch(const Graph& branch, const Plan& body, const Step& whole) {
  Control control;
  for (size_t i = 0; i < body.inputs.size(); ++i) AddEntry(branch, i, {whole.inputs[i + 1], body.inputs[i]}, control);
  for (size_t i = 0; i < body.outputs.size(); ++i) control.leave.push_back({body.outputs[i], whole.outputs[i]});
  return control;
}

Control ControlOfLoop(const Loop& loop, const Plan& body, const Step& whole) {
  Control control{.trips = loop.trips, .index = body.inputs[0], .carried = body.state};
  if (loop.trips == Loop::kWhileTrue) {
    control.trips = INT64_MAX;
    control.condition = body.state[0].home;
  }
  const auto carried = static_cast<size_t>(loop.carried);
  for (size_t i = 0; i < carried; ++i) {
    control.enter.push_back({whole.inputs[i], body.state[i].home});
    control.leave.push_back({body.state[i].home, whole.outputs[i]});
  }
  for (size_t i = carried; i < whole.inputs.size(); ++i)
    AddEntry(*loop.body, i + 1, {whole.inputs[i], body.inputs[i + 1]}, control);
  for (size_t i = carried; i < whole.outputs.size(); ++i) control.rows.push_back({body.outputs[i], whole.outputs[i]});
  return control;
}

void AppendBlock(Step step, Control control, StepInfo info, const Plan& body, Plan& plan) {
  control.steps = std::ssize(body.steps);
  const std::string steps = Formatted("the next %d step%s", control.steps, control.steps == 1 ? "" : "s");
  const bool is_counted = control.is_loop() && control.condition.bytes == 0;
  info.notes.push_back(!control.failure.empty() ? "taking it fails the run: " + control.failure
                       : !control.is_loop()     ? "a branch of " + steps
                       : is_counted             ? Formatted("runs %s %d times", steps, control.trips)
                                                : Formatted("runs %s while its condition holds", steps));
  info.macs = 0;
  plan.info.steps.push_back(std::move(info));
  for (const StepInfo& inner : body.info.steps) {
    const double macs = static_cast<double>(inner.macs) * static_cast<double>(is_counted ? control.trips : 1);
    plan.info.steps.emplace_back(inner).macs = static_cast<int64_t>(std::min(macs, 1e15));
  }
  step.command = nullptr;
  step.control = std::move(control);
  plan.steps.push_back(std::move(step));
  plan.steps.insert(plan.steps.end(), body.steps.begin(), body.steps.end());
}

}  // namespace

int64_t PlannedBodies::BytesIn(size_t space) const {
  int64_t bytes = 0;
  for (const Plan& plan : plans) bytes = std::max(bytes, plan.info.memory[space].bytes);
  return bytes;
}

void AppendControlSteps(const PlannedBodies& bodies, const Step& whole, const StepInfo& info,
                        const std::function<Buffer(const Plan& body, const Buffer&)>& place, Plan& plan) {
  const auto placed = [&](const Plan& own) {
    Plan body{own.info, own.inputs, own.outputs, own.steps, {}, own.state};
    ForEachBuffer(body, [&](Buffer& buffer) { buffer = place(own, buffer); });
    return body;
  };
  if (const auto* loop = bodies.op.as<Loop>()) {
    const Plan body = placed(bodies.plans[0]);
    return AppendBlock(whole, ControlOfLoop(*loop, body, whole), info, body, plan);
  }
  const If& choice = *bodies.op.as<If>();
  for (const bool runs_if : {true, false}) {
    const Subgraph& branch = runs_if ? choice.then_branch : choice.else_branch;
    const Plan body = branch ? placed(runs_if ? bodies.plans.front() : bodies.plans.back()) : Plan();
    Control control = branch ? ControlOfBranch(*branch, body, whole) : Control{.failure = choice.failure};
    control.guard = whole.inputs[0];
    control.runs_if = runs_if;
    StepInfo described = info;
    described.op = runs_if ? "if" : "else";
    AppendBlock(whole, std::move(control), std::move(described), body, plan);
  }
}

}  // namespace kiln
