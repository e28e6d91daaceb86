import { useEffect, useState } from "react";
import { Spinner } from "../components/Feedback.tsx";
import { type ColumnProfile, computeProfile } from "../data/profile.ts";
import type { ResultSet } from "../data/result.ts";
import { formatInteger, formatRounded } from "../data/values.ts";

function Distribution({ profile: { histogram, topValues } }: { profile: ColumnProfile }) {
  const maxCount = Math.max(...histogram);
  return histogram.length > 0 ? (
    <div className="histogram" role="img" aria-label={`Histogram: ${histogram.join(", ")}`}>
      {histogram.map((count, index) => (
        <span
          key={index}
          title={formatInteger(count)}
          style={{ height: count && `${8 + (92 * count) / maxCount}%` }}
        />
      ))}
    </div>
  ) : (
    topValues.map(([text, count], index) => (
      <span key={index} className="chip" title={text}>
        <span>{text.slice(0, 100)}</span> <span className="muted">{formatInteger(count)}</span>
      </span>
    ))
  );
}

/** Profiles the loaded rows, one column in each task so that the page stays responsive. */
export function ProfileView({ rows }: { rows: ResultSet }) {
  const [profiles, setProfiles] = useState<ColumnProfile[]>([]);
  useEffect(() => {
    const index = profiles.length;
    if (index === rows.columns.length) return undefined;
    const timer = setTimeout(() =>
      setProfiles([...profiles, computeProfile(rows.readColumn(index), rows.getType(index))]),
    );
    return () => clearTimeout(timer);
  }, [rows, profiles]);
  return (
    <div className="scroll" tabIndex={0}>
      <table className="table profile" aria-label="Profile">
        <thead>
          <tr>
            <th>Column</th>
            <th>Type</th>
            <th>Distribution</th>
            <th className="number">NULLs</th>
            <th className="number">Distinct</th>
            <th>Min</th>
            <th>Max</th>
            <th className="number">Mean</th>
          </tr>
        </thead>
        <tbody>
          {rows.columns.map(({ name, sql_type, description }, index) => {
            const profile = profiles[index];
            return (
              <tr key={index}>
                <th scope="row" title={description ?? undefined}>
                  {name}
                </th>
                <td className="muted" title={sql_type}>
                  {sql_type}
                </td>
                {profile ? (
                  <>
                    <td>
                      <Distribution profile={profile} />
                    </td>
                    <td className="number">{formatInteger(profile.nullCount)}</td>
                    <td className="number">{formatInteger(profile.distinctCount)}</td>
                    <td title={profile.min}>{profile.min}</td>
                    <td title={profile.max}>{profile.max}</td>
                    <td className="number">{profile.mean !== undefined && formatRounded(profile.mean)}</td>
                  </>
                ) : (
                  <td colSpan={6}>{index === profiles.length && <Spinner />}</td>
                )}
              </tr>
            );
          })}
        </tbody>
      </table>
    </div>
  );
}
