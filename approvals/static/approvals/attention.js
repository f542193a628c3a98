// The count in the tab's title, and browser notifications. Neither holds arguments.
const MUTED = "custos.notifications.muted";
const title = document.title;

const notifying = () => window.Notification?.permission === "granted" && !localStorage.getItem(MUTED);

export function showCount(count) {
  document.title = count ? `(${count}) ${title}` : title;
  for (const badge of document.querySelectorAll("[data-count]")) {
    badge.textContent = count.toLocaleString("en");
    badge.hidden = !count;
  }
}

export function announce({ id, text }, queueUrl) {
  if (!notifying() || document.hasFocus()) return;
  try {
    // One tag for all, so that many calls and many tabs make one notification.
    const shown = new Notification("A call is waiting for review", { body: text, tag: "custos", renotify: true });
    shown.onclick = () => {
      focus();
      const card = document.getElementById(`call-${id}`);
      if (card) card.focus();
      else location.assign(`${queueUrl}${id}/`);
    };
  } catch {
    // Phones allow notifications only from service workers. The title still counts.
  }
}

export function offerNotifications(button) {
  if (!button || !window.Notification || !isSecureContext) return;
  const label = () => {
    button.hidden = Notification.permission === "denied";
    button.textContent = notifying() ? "Mute notifications" : "Notify me";
  };
  button.addEventListener("click", async () => {
    if (notifying()) localStorage.setItem(MUTED, "1");
    else {
      localStorage.removeItem(MUTED);
      await Notification.requestPermission();
    }
    label();
  });
  label();
}
