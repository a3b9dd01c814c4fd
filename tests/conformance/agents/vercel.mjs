// The agent on the Vercel AI SDK. Takes the model's address and the question, and prints its spans.
import { createOpenAI } from "@ai-sdk/openai";
import { trace } from "@opentelemetry/api";
import * as sdk from "@opentelemetry/sdk-trace-node";
import { generateText, stepCountIs, tool } from "ai";
import { z } from "zod";

const [baseURL, prompt] = process.argv.slice(2);
const exporter = new sdk.InMemorySpanExporter();
new sdk.NodeTracerProvider({ spanProcessors: [new sdk.SimpleSpanProcessor(exporter)] }).register();

const define = (fields, execute) => tool({ inputSchema: z.object(fields), execute });
const tools = {
  lookup: define({ order: z.string() }, async ({ order }) => `${order} is paid`),
  refund: define({ order: z.string(), amount: z.number() }, async () => {
    throw new Error("the order is locked");
  }),
  notify: define({ user: z.string() }, async () => "sent"),
  delete_account: define({ user: z.string() }, async () => "deleted"),
};

await trace.getTracer("app").startActiveSpan("POST /chat", async (request) => {
  const model = createOpenAI({ baseURL, apiKey: "unused" })("gpt-5");
  const experimental_telemetry = { isEnabled: true };
  await generateText({ model, tools, prompt, stopWhen: stepCountIs(5), experimental_telemetry });
  request.end();
});

// Its clock starts each span on a whole millisecond.
const time = ([seconds, nanoseconds]) => seconds * 1e9 + nanoseconds;
const written = (span) => ({
  id: span.spanContext().spanId,
  parent: span.parentSpanContext?.spanId ?? "",
  name: span.name,
  library: span.instrumentationScope.name,
  started: time(span.startTime),
  ended: time(span.endTime),
  attributes: span.attributes,
  events: span.events.map(({ name, attributes }) => ({ name, attributes })),
  failed: span.status.code === 2,
  status: span.status.message ?? null,
  dropped: span.droppedAttributesCount,
});
console.log(JSON.stringify(exporter.getFinishedSpans().map(written)));
