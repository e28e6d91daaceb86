/** A plan as a diagram, in which rows flow upwards. */

import { useMemo, useState } from "react";
import type { PlanOperator } from "../api/frames.ts";
import { Diagram } from "../components/Diagram.tsx";
import { formatCount, formatDuration, indentJson } from "../data/values.ts";
import { type Operator, parseOperators, splitRequest } from "./operators.ts";

const LINE_HEIGHT = 18;
const MAX_LISTED_STEP_COUNT = 3;

function getTotalMs({ compute_ms, wait_ms }: Operator): number {
  return (compute_ms ?? 0) + (wait_ms ?? 0);
}

function listMetrics({ request_count, row_count, compute_ms, wait_ms }: Operator): string[] {
  return [
    request_count !== null && formatCount(request_count, "request"),
    row_count !== null && formatCount(row_count, "row"),
    compute_ms !== null && `${formatDuration(compute_ms)} CPU`,
    wait_ms !== null && `${formatDuration(wait_ms)} waiting`,
  ].filter((text) => text !== false);
}

function listSteps({ pushed, localSteps }: Operator) {
  return [
    ...pushed.slice(0, MAX_LISTED_STEP_COUNT).map((text) => ({ kind: "pushed", text })),
    ...localSteps
      .slice(0, MAX_LISTED_STEP_COUNT)
      .map((step) => ({ kind: "local", text: step.subject ?? step.reason })),
  ];
}

function buildGraph(operators: Operator[]) {
  const nodes = operators.map((operator, index) => {
    const lineCount = 1 + Number(operator.row_count !== null) + listSteps(operator).length;
    return { id: String(index), width: 340, height: 14 + lineCount * LINE_HEIGHT, operator };
  });
  const edges = operators.flatMap(({ parentIndex }, index) =>
    parentIndex === undefined ? [] : [{ source: String(index), target: String(parentIndex), label: "" }],
  );
  return { nodes, edges };
}

function OperatorDetails({ operator }: { operator: Operator }) {
  const { name, summary, pushed, localSteps, requests, otherLines } = operator;
  return (
    <aside className="details side" aria-label="Operator" tabIndex={0}>
      <h2>{name}</h2>
      <p className="muted">{summary}</p>
      {name === "CachedScan" && (
        <p>This reads a copy of the view. After SET cache = off, the plan shows what CDF would do.</p>
      )}
      {localSteps.map(({ subject, reason, advice }, index) => (
        <div key={index} className="message warning">
          <div>
            <strong>Not pushed</strong> <code>{subject}</code>
            {reason && <p>{reason}</p>}
            {advice && <p className="advice">{advice}</p>}
          </div>
        </div>
      ))}
      {pushed.length > 0 && <h3>Pushed to CDF</h3>}
      {pushed.map((text, index) => (
        <code key={index}>{text}</code>
      ))}
      {otherLines.length > 0 && <h3>Details</h3>}
      {otherLines.map((line, index) => (
        <p key={index}>{line}</p>
      ))}
      {requests.map(splitRequest).map(({ endpoint, body }, index) => (
        <details key={index}>
          <summary>{endpoint}</summary>
          <pre>{indentJson(body)}</pre>
        </details>
      ))}
    </aside>
  );
}

export function PlanView({ operators }: { operators: PlanOperator[] }) {
  const graph = useMemo(() => buildGraph(parseOperators(operators)), [operators]);
  const slowestFirst = graph.nodes.toSorted(
    (left, right) => getTotalMs(right.operator) - getTotalMs(left.operator),
  );
  const totalMs = graph.nodes.reduce((sum, { operator }) => sum + getTotalMs(operator), 0);
  const [selectedId, setSelectedId] = useState<string>();
  const selected =
    graph.nodes.find(({ id }) => id === selectedId) ??
    slowestFirst.find(({ operator }) => operator.localSteps.length > 0) ??
    slowestFirst.find(({ operator }) => operator.requests.length > 0) ??
    slowestFirst[0];
  return (
    <div className="columns">
      <Diagram
        label="Plan"
        direction="BT"
        graph={graph}
        renderNode={({ id, operator }) => (
          <button
            type="button"
            className="plan-node"
            aria-pressed={id === selected?.id}
            onClick={() => setSelectedId(id)}
          >
            <span>
              <strong>{operator.name}</strong> <span className="muted">{operator.summary}</span>
            </span>
            {listSteps(operator).map(({ kind, text }, index) => (
              <span key={index}>
                <span className={`badge ${kind}`}>{kind}</span> {text}
              </span>
            ))}
            {operator.row_count !== null && (
              <span className="metrics">{listMetrics(operator).join(" · ")}</span>
            )}
            <span
              className="time-share"
              style={{ width: `${(100 * getTotalMs(operator)) / (totalMs || 1)}%` }}
            />
          </button>
        )}
      />
      {selected && <OperatorDetails operator={selected.operator} />}
    </div>
  );
}
