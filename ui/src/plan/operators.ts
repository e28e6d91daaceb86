/** Sorts the lines of EXPLAIN into what the diagram shows for each operator. */

import type { PlanOperator } from "../api/frames.ts";
import { parseJsonExactly } from "../data/values.ts";

export interface LocalStep {
  /** The predicate, or `undefined` if the whole operator is local. */
  subject: string | undefined;
  reason: string | undefined;
  /** What to write so that CDF does the work. */
  advice: string | undefined;
}

export interface Operator extends PlanOperator {
  name: string;
  summary: string;
  parentIndex: number | undefined;
  /** The predicates and the requests that CDF receives. */
  pushed: string[];
  requests: string[];
  localSteps: LocalStep[];
  otherLines: string[];
}

function parseLocalStep(line: string): LocalStep {
  const reasonStart = line.lastIndexOf(", because ");
  const subject = line.slice("local: ".length, reasonStart < 0 ? undefined : reasonStart) || undefined;
  const [reason, ...advice] = reasonStart < 0 ? [] : line.slice(reasonStart + 2).split("; ");
  return { subject, reason, advice: advice.join("; ") || undefined };
}

export function parseOperators(operators: PlanOperator[]): Operator[] {
  return operators.map((operator, index) => {
    const [title = "", ...lines] = operator.lines;
    const [name = "", ...summary] = title.split(": ");
    const parentIndex = operators.findLastIndex(
      ({ depth }, other) => other < index && depth < operator.depth,
    );
    const groups = Object.groupBy(lines, (line) => /^(local|request)(?=[:,])/.exec(line)?.[0] ?? "other");
    const requests = (groups["request"] ?? []).map((line) => line.slice("request: ".length));
    const otherLines = groups["other"] ?? [];
    return {
      ...operator,
      name: name.replace(/Exec$/, ""),
      summary: summary.join(": "),
      parentIndex: parentIndex < 0 ? undefined : parentIndex,
      pushed: [
        ...requests.flatMap(summarizeRequest),
        ...otherLines.filter((line) => /^(series|looked up by): /.test(line)),
      ],
      requests,
      localSteps: (groups["local"] ?? []).map(parseLocalStep),
      otherLines,
    };
  });
}

/** Splits a request into its method and path, and its JSON body if it has a complete one. */
export function splitRequest(request: string): { endpoint: string; body: string } {
  const [, endpoint = request, body = ""] = /^(\S+ [^\s:]+):? (.*)$/s.exec(request) ?? [];
  return { endpoint, body };
}

const COMPARISONS: Record<string, string> = { gt: ">", gte: ">=", lt: "<", lte: "<=" };

/** Formats a filter of CDF's data modeling API as SQL-like terms, which are all true. */
function formatFilter(filter: Record<string, any>): string[] {
  const [[kind, operand] = ["", {}]] = Object.entries(filter);
  const property = operand.property?.at?.(-1);
  const formatOperand = (nested: object) =>
    typeof nested === "string" ? nested : formatFilter(nested).join(" AND ");
  switch (kind) {
    case "hasData":
    case "matchAll":
      return [];
    case "and":
      return operand.flatMap((nested: object) =>
        typeof nested === "string" ? [nested] : formatFilter(nested),
      );
    case "or":
      return [`(${operand.map(formatOperand).join(" OR ")})`];
    case "not":
      return [`NOT (${formatOperand(operand)})`];
    case "range":
      return Object.entries(COMPARISONS).flatMap(([key, symbol]) =>
        key in operand ? [`${property} ${symbol} ${JSON.stringify(operand[key])}`] : [],
      );
    default: {
      const value = JSON.stringify(property ? (operand.value ?? operand.values) : operand);
      return [[property, kind === "equals" ? "=" : kind, value].filter(Boolean).join(" ")];
    }
  }
}

/** Returns the filters, sorts and aggregates in a request's body. */
function summarizeRequest(request: string): string[] {
  const { endpoint, body } = splitRequest(request);
  if (!body.startsWith("{")) return [body || endpoint];
  try {
    const root = parseJsonExactly(body) as Record<string, any>;
    const read = root["with"]?.rows ?? root;
    const filter = (read.nodes ?? read.edges ?? read).filter;
    const steps = [
      ...(filter ? formatFilter(filter) : []),
      ...(read.aggregates ?? []).flatMap((aggregate: object) => formatFilter(aggregate)),
      ...(read.groupBy ? [`group by ${read.groupBy.join(", ")}`] : []),
      ...(read.sort ?? []).map((key: any) => `sort by ${key.property.at(-1)} ${key.direction}`),
    ];
    return steps.length > 0 ? steps : [`no filter: ${endpoint}`];
  } catch {
    // EXPLAIN truncates a long line.
    return [endpoint];
  }
}
