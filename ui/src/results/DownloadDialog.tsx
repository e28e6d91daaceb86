import { useEffect, useRef, useState } from "react";
import { type QueryRequest, streamQuery } from "../api/query.ts";
import { Dialog } from "../components/Controls.tsx";
import { Message, Spinner } from "../components/Feedback.tsx";
import { useAction } from "../components/useAsync.ts";
import { formatBytes } from "../data/values.ts";

/** By file extension, which is also the API's name of the format. */
const FORMATS = {
  csv: "CSV",
  xlsx: "Excel",
  parquet: "Parquet",
  arrow: "Arrow",
  json: "JSON",
  jsonl: "JSON Lines",
};

interface DownloadDialogProps {
  request: QueryRequest;
  fileStem: string;
  onClose: () => void;
}

/** Runs the statement again, and saves a file only once the whole result has arrived. Closing cancels it. */
export function DownloadDialog({ request, fileStem, onClose }: DownloadDialogProps) {
  const { error, isPending, runAction } = useAction();
  const [byteCount, setByteCount] = useState(0);
  const controller = useRef<AbortController>(undefined);
  useEffect(() => () => controller.current?.abort(), []);
  const downloadFile = async (format: string) => {
    controller.current = new AbortController();
    // The browser can keep a blob on disk, unlike an array.
    const parts: Blob[] = [];
    setByteCount(0);
    for await (const event of streamQuery({ ...request, format }, controller.current.signal)) {
      if (event.type !== "data") continue;
      parts.push(new Blob([event.bytes]));
      setByteCount((previous) => previous + event.bytes.length);
    }
    const href = URL.createObjectURL(new Blob(parts, { type: "application/octet-stream" }));
    Object.assign(document.createElement("a"), { href, download: `${fileStem}.${format}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    onClose();
  };
  return (
    <Dialog title="Download" onClose={onClose}>
      <p>The statement runs again, so the file has the whole result in the statement's own order.</p>
      <div className="buttons">
        {Object.entries(FORMATS).map(([format, label]) => (
          <button
            key={format}
            type="button"
            disabled={isPending}
            onClick={() => runAction(() => downloadFile(format))}
          >
            {label}
          </button>
        ))}
      </div>
      {isPending && (
        <p role="status">
          <Spinner /> {formatBytes(byteCount)} received. Close this dialog to cancel.
        </p>
      )}
      <Message severity="error" content={error} />
    </Dialog>
  );
}
