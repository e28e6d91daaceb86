/** Turns the current query into a function, grants it, and shows the Power BI query that calls it. */

import { type SubmitEvent, useCallback, useState } from "react";
import { CopyButton, Dialog } from "../components/Controls.tsx";
import { Message } from "../components/Feedback.tsx";
import { useAction, useAsync } from "../components/useAsync.ts";
import { resolveSelection } from "../editor/runs.ts";
import type { TextRange } from "../editor/statements.ts";
import type { Tab } from "../editor/workspace.ts";
import { formatPowerQuery, getVariableName, type PublishedFunction } from "./powerQuery.ts";
import { createFunction, fetchPrincipals, grantFunction } from "./statements.ts";

/** Prevents the form's navigation, and returns a function that reads its fields. */
function readForm(event: SubmitEvent<HTMLFormElement>): (name: string) => string {
  event.preventDefault();
  const data = new FormData(event.currentTarget);
  return (name) => String(data.get(name) ?? "").trim();
}

function CreateForm({
  sample,
  onCreated,
}: {
  sample: string;
  onCreated: (created: PublishedFunction) => void;
}) {
  const { error, isPending, runAction } = useAction();
  const submitForm = (event: SubmitEvent<HTMLFormElement>) => {
    const read = readForm(event);
    const fields = {
      schema: read("schema"),
      name: read("name"),
      comment: read("comment"),
      isReplacing: read("replace") !== "",
    };
    runAction(async () => onCreated(await createFunction({ ...fields, sample })));
  };
  return (
    <form onSubmit={submitForm}>
      <p>
        Each value that the query compares a column with becomes a parameter. Callers need no access to the
        views.
      </p>
      <pre className="code-block" tabIndex={0}>
        {sample}
      </pre>
      <div className="fields">
        <label>
          Name <input name="name" required autoFocus spellCheck={false} />
        </label>
        <label>
          Schema <input name="schema" required defaultValue="reports" spellCheck={false} />
        </label>
        <label className="grow">
          Description <input name="comment" />
        </label>
      </div>
      <Message severity="error" content={error} />
      <div className="buttons">
        <label className="grow">
          <input type="checkbox" name="replace" /> Replace an existing function
        </label>
        <button type="submit" className="primary" disabled={isPending}>
          Create function
        </button>
      </div>
    </form>
  );
}

function GrantForm({ published }: { published: PublishedFunction }) {
  const principals = useAsync(fetchPrincipals).value;
  const [grantees, setGrantees] = useState<string[]>([]);
  const { error, isPending, runAction } = useAction();
  const submitForm = (event: SubmitEvent<HTMLFormElement>) => {
    const principal = readForm(event)("principal");
    runAction(() =>
      grantFunction(published, principal).then(() => setGrantees([...new Set([...grantees, principal])])),
    );
  };
  return (
    <form onSubmit={submitForm}>
      <div className="fields">
        <label>
          Grant to a user or group{" "}
          <input name="principal" list="principals" required autoFocus autoComplete="off" />
        </label>
        <datalist id="principals">
          {principals?.map((name) => (
            <option key={name} value={name} />
          ))}
        </datalist>
        <button type="submit" disabled={isPending}>
          Grant
        </button>
        <span role="status" className="muted grow">
          {grantees.length > 0 && `Granted to ${grantees.join(", ")}.`}
          {grantees.length === 0 && principals?.length === 0 && "CREATE USER adds a user."}
        </span>
      </div>
      <Message severity="error" content={error} />
    </form>
  );
}

function PowerQuery({ published }: { published: PublishedFunction }) {
  const [server, setServer] = useState("localhost:5432");
  const query = formatPowerQuery(server, published);
  const variables = published.parameters.map(getVariableName).join(", ");
  return (
    <>
      <div className="fields">
        <label>
          Address of cdfsql serve{" "}
          <input value={server} spellCheck={false} onChange={(event) => setServer(event.target.value)} />
        </label>
        <span className="grow" />
        <CopyButton label="Copy the Power BI query" getText={() => query} />
      </div>
      <pre className="code-block" tabIndex={0} aria-label="Power BI query">
        {query}
      </pre>
      <p className="muted">
        Paste it into a blank query in Power BI
        {variables && `, after creating these parameters there: ${variables}`}.
      </p>
    </>
  );
}

export function PublishDialog({
  tab,
  selection,
  onClose,
}: {
  tab: Tab;
  selection: TextRange;
  onClose: () => void;
}) {
  const sample = useAsync(
    useCallback((signal: AbortSignal) => resolveSelection(tab, selection, signal), [tab, selection]),
  );
  const [published, setPublished] = useState<PublishedFunction>();
  const signature = published?.parameters.map((parameter) => parameter.parameter_name).join(", ");
  return (
    <Dialog title="Publish as a function" onClose={onClose}>
      <Message severity="error" content={sample.error} />
      {sample.value && !published && <CreateForm sample={sample.value.sql} onCreated={setPublished} />}
      {published && (
        <>
          <p>
            Created <code>{`${published.schema}.${published.name}(${signature})`}</code>
          </p>
          <GrantForm published={published} />
          <PowerQuery published={published} />
        </>
      )}
    </Dialog>
  );
}
