// Every page of a reviewer keeps the count of waiting calls. The queue's pages also keep their cards.
import { announce, offerNotifications, showCount } from "./attention.js";
import { connect } from "./socket.js";

const { live, queue: queueUrl } = document.querySelector("script[data-live]").dataset;
const queue = document.getElementById("queue") && (await import("./queue.js"));

const send = connect(live, {
  hello: () => queue?.hello() ?? {},
  onState: (connected) => queue?.showConnection(connected),
  onSignedOut: () => queue?.signedOut(),
  onMessage(message) {
    if ("count" in message) showCount(message.count);
    if (message.arrived) announce(message.arrived, queueUrl);
    queue?.apply(message);
  },
});
queue?.start(send);
offerNotifications(document.getElementById("notify"));
