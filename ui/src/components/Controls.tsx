/** Small controls that several screens use. */

import { type KeyboardEvent, type ReactNode, useEffect, useRef, useState } from "react";
import { Icon, IconButton } from "./Icon.tsx";

export const MODIFIER_KEY = navigator.platform.startsWith("Mac") ? "⌘" : "Ctrl";

/** Selects the adjacent tab of a tab list on an arrow key. */
export function handleTabKey(event: KeyboardEvent<HTMLElement>): void {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!step) return;
  const list = event.currentTarget.closest("[role=tablist]");
  const tabs = [...(list?.querySelectorAll<HTMLElement>("[role=tab]") ?? [])];
  const next = tabs.at((tabs.indexOf(event.currentTarget) + step) % tabs.length);
  next?.click();
  next?.focus();
}

interface TabListProps<Name> {
  label: string;
  names: readonly Name[];
  selected: Name;
  onSelect: (name: Name) => void;
}

export function TabList<Name extends string>({ label, names, selected, onSelect }: TabListProps<Name>) {
  return (
    <div className="tab-list" role="tablist" aria-label={label}>
      {names.map((name) => (
        <button
          key={name}
          type="button"
          role="tab"
          aria-selected={name === selected}
          tabIndex={name === selected ? 0 : -1}
          onClick={() => onSelect(name)}
          onKeyDown={handleTabKey}
        >
          {name}
        </button>
      ))}
    </div>
  );
}

interface SearchBoxProps {
  label: string;
  value: string;
  onChange: (value: string) => void;
}

/** The down arrow moves the focus to the tree in the same panel. */
export function SearchBox({ label, value, onChange }: SearchBoxProps) {
  const focusTree = (event: KeyboardEvent<HTMLElement>) => {
    if (event.key !== "ArrowDown") return;
    event.preventDefault();
    event.currentTarget.closest(".panel")?.querySelector<HTMLElement>("[role=tree]")?.focus();
  };
  return (
    <input
      type="search"
      className="grow"
      aria-label={label}
      placeholder={label}
      spellCheck={false}
      value={value}
      onChange={(event) => onChange(event.target.value)}
      onKeyDown={focusTree}
    />
  );
}

export function CopyButton({ label = "Copy", getText }: { label?: string; getText: () => string }) {
  const [outcome, setOutcome] = useState<"Copied" | "Copy failed">();
  const copyText = async () => {
    try {
      await navigator.clipboard.writeText(getText());
      setOutcome("Copied");
    } catch {
      setOutcome("Copy failed");
    }
    setTimeout(() => setOutcome(undefined), 1500);
  };
  return (
    <button type="button" className="quiet" onClick={copyText}>
      <Icon name={outcome === "Copied" ? "check" : "copy"} />
      {outcome ?? label}
    </button>
  );
}

export function Dialog({
  title,
  onClose,
  children,
}: {
  title: string;
  onClose: () => void;
  children: ReactNode;
}) {
  const ref = useRef<HTMLDialogElement>(null);
  useEffect(() => {
    ref.current?.showModal();
    ref.current?.querySelector("input")?.focus();
  }, []);
  return (
    <dialog ref={ref} aria-label={title} onClose={onClose}>
      <header className="toolbar">
        <h2 className="grow">{title}</h2>
        <IconButton icon="close" label="Close" onClick={() => ref.current?.close()} />
      </header>
      <div className="dialog-body">{children}</div>
    </dialog>
  );
}

interface SplitProps {
  direction: "row" | "column";
  label: string;
  initialSize: number;
  children: [ReactNode, ReactNode];
}

/** Two panes. The first has a size in pixels, which the pointer and the arrow keys change. */
export function Split({ direction, label, initialSize, children: [first, second] }: SplitProps) {
  const [size, setSize] = useState(initialSize);
  const ref = useRef<HTMLDivElement>(null);
  const isRow = direction === "row";
  const resizePane = (requested: number) => {
    const total = (isRow ? ref.current?.clientWidth : ref.current?.clientHeight) ?? 0;
    setSize(Math.max(120, Math.min(total - 120, requested)));
  };
  return (
    <div ref={ref} className={`split ${direction}`}>
      <div className="split-first" style={{ flexBasis: size }}>
        {first}
      </div>
      <div
        role="separator"
        tabIndex={0}
        aria-label={label}
        aria-orientation={isRow ? "vertical" : "horizontal"}
        aria-valuenow={size}
        onPointerDown={(event) => event.currentTarget.setPointerCapture(event.pointerId)}
        onPointerMove={(event) => {
          if (!ref.current || !event.currentTarget.hasPointerCapture(event.pointerId)) return;
          const { left, top } = ref.current.getBoundingClientRect();
          resizePane(isRow ? event.clientX - left : event.clientY - top);
        }}
        onKeyDown={(event) => {
          const step = { ArrowLeft: -24, ArrowUp: -24, ArrowRight: 24, ArrowDown: 24 }[event.key];
          if (step) resizePane(size + step);
        }}
      />
      <div className="split-second">{second}</div>
    </div>
  );
}
