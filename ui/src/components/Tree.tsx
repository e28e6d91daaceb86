/** A virtualized tree whose children are loaded on expansion. */

import { useVirtualizer } from "@tanstack/react-virtual";
import { type KeyboardEvent, type ReactNode, useId, useRef, useState } from "react";
import { toApiError } from "../api/client.ts";
import { Spinner } from "./Feedback.tsx";
import { Icon, type IconName } from "./Icon.tsx";

const ROW_HEIGHT = 24;

export interface TreeNode {
  /** Unique among its siblings. */
  id: string;
  label: string;
  annotation?: string | undefined;
  icon?: IconName;
  /** Shown below the tree while the node is selected. */
  details?: ReactNode;
  /** Set for a node that is expanded at first. */
  children?: TreeNode[];
  loadChildren?: () => Promise<TreeNode[]>;
  /** Called on Enter, and on a click on a leaf. */
  onActivate?: () => void;
}

interface Expansion {
  isOpen: boolean;
  children?: TreeNode[] | undefined;
  errorMessage?: string;
}

interface Row {
  path: string;
  parentPath: string;
  depth: number;
  node: TreeNode;
  expansion: Expansion | undefined;
}

function listRows(nodes: TreeNode[], expansions: Map<string, Expansion>, parentPath = "", depth = 0): Row[] {
  return nodes.flatMap((node) => {
    const path = parentPath + JSON.stringify(node.id);
    const initial = node.children || node.loadChildren ? { isOpen: Boolean(node.children) } : undefined;
    const expansion: Expansion | undefined = expansions.get(path) ?? initial;
    const row = { path, parentPath, depth, node, expansion };
    if (!expansion?.isOpen) return [row];
    const loaded = node.children ?? expansion.children;
    const label = expansion.errorMessage ?? (loaded ? "Empty" : "Loading…");
    const details = expansion.errorMessage && <p className="error-text">{label}</p>;
    const children = loaded?.length ? loaded : [{ id: "", label: "", annotation: label, details }];
    return [row, ...listRows(children, expansions, path, depth + 1)];
  });
}

interface TreeProps {
  label: string;
  roots: TreeNode[];
  /** The ids of the nodes to mark as checked. */
  checkedIds?: ReadonlySet<string>;
}

export function Tree({ label, roots, checkedIds }: TreeProps) {
  const [expansions, setExpansions] = useState(new Map<string, Expansion>());
  const [selectedPath, setSelectedPath] = useState<string>();
  const ref = useRef<HTMLDivElement>(null);
  const treeId = useId();
  const rows = listRows(roots, expansions);
  const selectedIndex = rows.findIndex((row) => row.path === selectedPath);
  const selected = rows[selectedIndex];
  const virtualizer = useVirtualizer({
    count: rows.length,
    getScrollElement: () => ref.current,
    estimateSize: () => ROW_HEIGHT,
    overscan: 20,
  });

  const toggleRow = ({ path, node, expansion }: Row) => {
    if (!expansion) return;
    const update = (change: Partial<Expansion>) =>
      setExpansions((previous) =>
        new Map(previous).set(path, { isOpen: true, ...previous.get(path), ...change }),
      );
    update({ isOpen: !expansion.isOpen });
    if (expansion.isOpen || expansion.children) return;
    node.loadChildren?.().then(
      (children) => update({ children, errorMessage: undefined }),
      (error) => update({ errorMessage: toApiError(error).message }),
    );
  };
  const selectIndex = (index: number) => {
    const clamped = Math.max(0, Math.min(rows.length - 1, index));
    setSelectedPath(rows[clamped]?.path);
    virtualizer.scrollToIndex(clamped);
  };
  const handleKey = (event: KeyboardEvent) => {
    const isOpen = selected?.expansion?.isOpen;
    const activate = () => selected && (selected.node.onActivate ?? (() => toggleRow(selected)))();
    const selectParent = () => setSelectedPath(selected?.parentPath || selectedPath);
    const action = {
      ArrowDown: () => selectIndex(selectedIndex + 1),
      ArrowUp: () => selectIndex(selectedIndex - 1),
      ArrowRight: () => (selected && isOpen === false ? toggleRow(selected) : selectIndex(selectedIndex + 1)),
      ArrowLeft: () => (selected && isOpen ? toggleRow(selected) : selectParent()),
      Home: () => selectIndex(0),
      End: () => selectIndex(rows.length),
      Enter: activate,
      " ": activate,
    }[event.key];
    if (action) event.preventDefault();
    action?.();
  };
  const handleClick = (row: Row) => {
    setSelectedPath(row.path);
    if (row.expansion) toggleRow(row);
    else row.node.onActivate?.();
  };

  return (
    <>
      <div
        ref={ref}
        className="tree"
        role="tree"
        tabIndex={0}
        aria-label={label}
        aria-activedescendant={selected && `${treeId}-${selectedIndex}`}
        onKeyDown={handleKey}
        onFocus={(event) => !selected && event.target.matches(":focus-visible") && selectIndex(0)}
      >
        <div style={{ height: virtualizer.getTotalSize() }}>
          {virtualizer.getVirtualItems().map(({ index, start }) => {
            const row = rows[index];
            if (!row) return null;
            const { node, expansion } = row;
            const isChecked = expansion ? undefined : checkedIds?.has(node.id);
            const isLoading =
              expansion?.isOpen && !node.children && !expansion.children && !expansion.errorMessage;
            return (
              <div
                key={row.path}
                id={`${treeId}-${index}`}
                role="treeitem"
                aria-level={row.depth + 1}
                aria-expanded={expansion?.isOpen}
                aria-selected={index === selectedIndex}
                aria-checked={isChecked}
                style={{ top: start, paddingLeft: 4 + row.depth * 12 }}
                onClick={() => handleClick(row)}
              >
                <span className="expander">
                  {isLoading ? <Spinner /> : expansion && <Icon name="right" />}
                </span>
                {node.icon && <Icon name={isChecked ? "check" : node.icon} />}
                {node.label && <span className="label">{node.label}</span>}
                <span className="annotation">{node.annotation}</span>
              </div>
            );
          })}
        </div>
      </div>
      {selected?.node.details && (
        <section className="details" aria-label="Details">
          {selected.node.details}
        </section>
      )}
    </>
  );
}
