// Follows docs/hashes.md. Reads {contract, answers, selection} and prints the hashes that it arrives at.
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import canonicalize from "canonicalize";

const sha256 = (text) => createHash("sha256").update(text, "utf8").digest("hex");
const hash = (domain, body) => sha256(`sqai-${domain}/1\n${canonicalize(body)}`);

const { contract, answers, selection } = JSON.parse(readFileSync(0, "utf8"));
delete contract.contract_hash;
const contract_hash = `sha256:${sha256(canonicalize(contract))}`;

function hashesOf({ request, inputs, deterministic_scope, columns, rows, total_rows, value }) {
  const plan_hash = hash("plan", request);
  const sources = inputs.map(({ source, identity }) => ({ source, identity }));
  const input_hash = hash("input", { arguments: request.kwargs ?? {}, sources });
  const invocation_hash = hash("invocation", { contract_hash, plan_hash, input_hash, deterministic_scope });
  const result = rows ? { columns, rows, total_rows } : { value };
  const computation_hash = hash("computation", { invocation_hash, result });
  return { contract_hash, plan_hash, input_hash, invocation_hash, computation_hash };
}

console.log(JSON.stringify({ answers: answers.map(hashesOf), selection: hash("selection", selection) }));
