/** Empty, loading and error states. */

import { Component, type ReactNode } from "react";
import { toApiError } from "../api/client.ts";

export function Spinner() {
  return <span className="spinner" aria-hidden="true" />;
}

export function EmptyState({ title, children }: { title: string; children?: ReactNode }) {
  return (
    <div className="empty">
      <strong>{title}</strong>
      {children}
    </div>
  );
}

export function LoadingState({ label }: { label: string }) {
  return (
    <div className="empty" role="status">
      <Spinner />
      {label}
    </div>
  );
}

interface MessageProps {
  severity: "error" | "warning";
  content: { message: string; hint?: string | null | undefined } | undefined;
  onRetry?: () => void;
  children?: ReactNode;
}

/** Renders nothing without `content`. */
export function Message({ severity, content, onRetry, children }: MessageProps) {
  if (!content) return null;
  return (
    <div className={`message ${severity}`} role={severity === "error" ? "alert" : "note"}>
      <div>
        {content.message}
        {content.hint && <div className="hint">{content.hint}</div>}
      </div>
      {children}
      {onRetry && (
        <button type="button" onClick={onRetry}>
          Retry
        </button>
      )}
    </div>
  );
}

/** Shows a rendering error in place of `children`, so that the editor and its unsaved text remain. */
export class ErrorBoundary extends Component<{ children: ReactNode }, { error?: Error | undefined }> {
  override state: { error?: Error | undefined } = {};

  static getDerivedStateFromError(error: unknown) {
    return { error: toApiError(error) };
  }

  override render() {
    const { error } = this.state;
    if (!error) return this.props.children;
    return <Message severity="error" content={error} onRetry={() => this.setState({ error: undefined })} />;
  }
}
