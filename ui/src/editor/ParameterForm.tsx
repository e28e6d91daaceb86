import { useEffect, useState } from "react";
import type { Parameter } from "../api/query.ts";
import { fetchStatements, listPlaceholders } from "./statements.ts";
import { type Tab, updateTab } from "./workspace.ts";

const TYPES = ["string", "bigint", "double", "boolean", "date", "timestamp", "null"];
const ANALYSIS_DELAY_MS = 200;

/** Returns the placeholders of `sql`. While a statement does not parse, the earlier ones are kept. */
function usePlaceholders(sql: string): string[] {
  const [placeholders, setPlaceholders] = useState<string[]>([]);
  useEffect(() => {
    const controller = new AbortController();
    const analyzeScript = async () => {
      const statements = await fetchStatements(sql, controller.signal);
      const isValid = statements.every((statement) => statement.placeholders);
      setPlaceholders((previous) => {
        const retained = isValid ? [] : previous.filter((name) => sql.includes(name));
        return [...new Set([...retained, ...listPlaceholders(statements)])];
      });
    };
    // A run reports the same errors, and the connection banner covers the rest.
    const timer = setTimeout(() => analyzeScript().catch(() => {}), ANALYSIS_DELAY_MS);
    return () => {
      clearTimeout(timer);
      controller.abort();
    };
  }, [sql]);
  return placeholders;
}

/** A field for each placeholder. Values are bound by the engine, and never written into the SQL. */
export function ParameterForm({ tab }: { tab: Tab }) {
  const placeholders = usePlaceholders(tab.sql);
  if (placeholders.length === 0) return null;
  return (
    <div className="toolbar parameters" role="group" aria-label="Parameters">
      {placeholders.map((name) => {
        const { type = "string", value } = tab.parameters?.[name] ?? { value: "" };
        const setParameter = (parameter: Parameter) =>
          updateTab(tab.id, { parameters: { ...tab.parameters, [name]: parameter } });
        return (
          <span key={name} className="parameter">
            <label>
              <code>{name}</code>
              <input
                value={value ?? "NULL"}
                disabled={value === null}
                spellCheck={false}
                onChange={(event) => setParameter({ type, value: event.target.value })}
              />
            </label>
            <select
              aria-label={`Type of ${name}`}
              value={value === null ? "null" : type}
              onChange={({ target }) =>
                setParameter(
                  target.value === "null" ? { value: null } : { type: target.value, value: value ?? "" },
                )
              }
            >
              {TYPES.map((option) => (
                <option key={option}>{option}</option>
              ))}
            </select>
          </span>
        );
      })}
    </div>
  );
}
